"""The precision that a runtime really computes in, which may be lower than the model's types say.

It is measured, so that it is also known for a provider or a loader that does not tell: a MatMul and a Conv that only
copy their input show how many bits of it survive.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import TensorProto

from inspector._graph.document import Document
from inspector._graph.graph import Node
from inspector._graph.subgraph import subgraph
from inspector._runtime.open_model import OpenModel
from inspector._runtime.options import Runtime, interpreter, is_plain, resolved, session_settings, title
from inspector._runtime.process import description

_MANTISSA_BITS = {"bfloat16": 7, "float16": 10, "TF32": 10, "float32": 23, "float64": 52}
_WIDTH = 64  # channels: enough for a runtime to choose the kernels that it uses in real models
_BEYOND_FLOAT16 = 2.0**20  # TF32 has float16's mantissa, and differs only in its range
_MOST_REMEMBERED = 64


@dataclass(frozen=True)
class Arithmetic:
    name: str  # "bfloat16", "float16", "TF32", or for a float64 model "float32"
    runtime: str  # its title
    full_precision: Mapping[str, Any] | None = None  # the arguments of oi.Runtime that give float32, where known

    @property
    def setting(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in (self.full_precision or {}).items())

    def __str__(self) -> str:
        remedy = f" For float32, set {self.setting} in oi.Runtime." if self.setting else ""
        if not remedy and self.name != "float32":
            remedy = " That can hide a fault of a few percent, so also compare a build that computes in float32."
        return f"Here {self.runtime} computes in {self.name}, and the tolerance allows for that.{remedy}"


def arithmetic(runtime: Runtime | None, document: Document) -> Arithmetic | None:
    """None where the runtime computes in the model's own types."""
    if runtime is None or is_plain(runtime):
        return None
    return _remembered(runtime, "float32") or (_remembered(runtime, "float64") if _uses_float64(document) else None)


def title_with_version(runtime: Runtime) -> str:
    name, plain = title(runtime), title(Runtime(backend=runtime.backend))
    return name.replace(plain, f"{plain} {description(runtime)['version']}".strip(), 1)


_known: dict[tuple[str, str, str], Arithmetic | None] = {}


def _remembered(runtime: Runtime, dtype: str) -> Arithmetic | None:
    runtime = replace(resolved(runtime), optimize=True)
    # A loader's code may have been edited since, and then it runs in a new worker.
    worker = description(runtime).get("process") if callable(runtime.backend) else None
    key = f"{interpreter(runtime)} {runtime.backend} {worker}", repr(session_settings(runtime)), dtype
    if key not in _known:
        if len(_known) >= _MOST_REMEMBERED:
            _known.clear()
        _known[key] = _measured(runtime, dtype)
    return _known[key]


def _measured(runtime: Runtime, dtype: str) -> Arithmetic | None:
    about = description(runtime) if dtype == "float32" else {}
    names = [about.get("precision"), *(_narrowing(runtime, op, dtype) for op in ("MatMul", "Conv"))]
    name = min(filter(None, names), key=_MANTISSA_BITS.__getitem__, default=None)
    return Arithmetic(name, title(runtime), about.get("full_precision")) if name else None


def _narrowing(runtime: Runtime, op: str, dtype: str) -> str | None:
    """The format that the operator rounds its input to. Any other kind of error is a fault, and is not excused."""
    shape = (_WIDTH, _WIDTH) if op == "MatMul" else (1, _WIDTH, 8, 8)
    bits = np.resize(np.arange(1, _MANTISSA_BITS[dtype] + 1), shape)
    data = (1 + 2.0**-bits).astype(dtype)  # each value needs one more bit than the one before
    with OpenModel(_reversing(op, data), runtime) as model:

        def copied(values: np.ndarray) -> np.ndarray | None:
            result = model.attempt({"x": values}).values.get("y")
            return np.flip(result, 1) if isinstance(result, np.ndarray) and result.shape == shape else None

        result = copied(data)
        if result is None or np.array_equal(result, data):
            return None
        kept = int(bits[result != data].min()) - 1
        name = next((name for name, count in _MANTISSA_BITS.items() if count == kept), None)
        if name is None or not (np.abs(result - data) <= 2.0**-kept).all():
            return None
        large = copied(np.full(shape, _BEYOND_FLOAT16, dtype)) if name == "float16" else None
    return "TF32" if large is not None and (large == _BEYOND_FLOAT16).all() else name


def _reversing(op: str, data: np.ndarray) -> Document:
    """A model that reverses the channels. An optimiser could remove one that leaves them as they are."""
    weight = np.eye(_WIDTH, dtype=data.dtype)[::-1].reshape((_WIDTH, _WIDTH) + (1,) * (data.ndim - 2))
    return subgraph(13, [Node.make(op, ["x", "w"], ["y"], op)], ["y"], weights={"w": weight}, types=lambda _: data)


def _uses_float64(document: Document) -> bool:
    types = {node.attributes.get("to") for node in document.nodes.values() if node.op == "Cast"}
    types |= {tensor.data_type for tensor in document.graph.initializers.values()}
    return TensorProto.DOUBLE in types | {value.type.tensor_type.elem_type for value in document.graph.inputs}
