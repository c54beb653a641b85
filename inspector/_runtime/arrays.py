"""Getting arrays out of tensors, lists and files. Nothing here imports torch or unpickles."""

import os
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, numpy_helper

from inspector._core.errors import InspectorError
from inspector._files.identify import refuse_lfs_pointer
from inspector._files.protection import protect

_SUFFIXES = (".npy", ".npz", ".pb")
_FORMATS = "Give a .npy, .npz or .pb file, or a folder of input_0.pb, input_1.pb and so on."


def to_array(value: Any) -> np.ndarray:
    """One tensor, array, number, nested list or TensorProto as a contiguous array. It may share the value's memory."""
    try:
        array = _array(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InspectorError(f"This {type(value).__name__} cannot be turned into an array: {error}") from None
    if array.dtype.hasobject and not all(isinstance(item, str | bytes) for item in array.flat):
        raise InspectorError(f"This {type(value).__name__} is not an array, a tensor or a list of numbers.")
    if array.dtype.kind in "mM" or array.dtype.names:
        raise InspectorError(f"ONNX has no type for {array.dtype}.")
    return np.asarray(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="), order="C")


def _array(value: Any) -> np.ndarray:
    if isinstance(value, TensorProto):
        if value.data_location == TensorProto.EXTERNAL:
            raise ValueError("its data is in another file")
        return numpy_helper.to_array(value)
    if hasattr(value, "detach") and hasattr(value, "resolve_conj"):
        tensor = value.detach().cpu().resolve_conj().resolve_neg()
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        narrow = getattr(ml_dtypes, str(tensor.dtype).removeprefix("torch."), None)
        return tensor.numpy() if narrow is None else tensor.float().numpy().astype(narrow)
    if isinstance(value, list | tuple) and any(hasattr(item, "detach") for item in value):
        return np.stack([_array(item) for item in value])
    return np.asarray(value)


def opened(value: Any) -> Any:
    """What a file holds, where the value is a path: an array, a dict of them or a tuple. Else the value itself."""
    if not isinstance(value, os.PathLike | str):
        return value
    path = Path(os.path.expanduser(value))
    if os.path.isdir(path) and (files := sorted(path.glob("input_*.pb"), key=lambda p: (len(p.name), p.name))):
        return tuple(map(opened, files))
    if path.suffix.lower() not in _SUFFIXES:
        raise InspectorError(f"{str(value)[:200]!r} is not a file of inputs. {_FORMATS}")
    refuse_lfs_pointer(path)
    protect(path, "inputs")
    try:
        if path.suffix.lower() == ".pb":
            return _array(TensorProto.FromString(path.read_bytes()))
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            arrays = dict(loaded)
    except OSError as error:
        raise InspectorError(f"{path} cannot be read: {error.strerror or error}. {_FORMATS}") from None
    except Exception as error:  # numpy, zipfile and protobuf each have their own
        cause = "it is not plain arrays, and pickles are never loaded" if "pickle" in str(error) else error
        raise InspectorError(f"{path} cannot be read as {path.suffix}: {cause}. {_FORMATS}") from None
    # np.savez calls its positional arguments arr_0, arr_1 and so on.
    return tuple(arrays.values()) if list(arrays) == [f"arr_{index}" for index in range(len(arrays))] else arrays
