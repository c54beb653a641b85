"""The type of a tensor: element type, shape, strides and size."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto, helper

Dim = int | str | None  # a size, a symbolic expression such as "2*seq", or unknown
Shape = tuple[Dim, ...]

STRIDES_NOTE = (
    "Strides are counted in elements: how far apart in memory two neighbours along each axis lie. "
    "They follow from the shape, and have nothing to do with the strides attribute of Conv or pooling."
)


@dataclass(frozen=True)
class TensorType:
    """What is known of a value. `shape` is None where not even the rank is."""

    elem_type: int = TensorProto.UNDEFINED
    shape: Shape | None = None
    container: str = ""  # "sequence", "optional" or "map" where the value is not a plain tensor

    @classmethod
    def of(cls, proto: TypeProto) -> "TensorType":
        kind = proto.WhichOneof("value")
        if kind in ("sequence_type", "optional_type"):
            return cls(cls.of(getattr(proto, kind).elem_type).elem_type, None, kind.removesuffix("_type"))
        if kind == "map_type":
            return cls(cls.of(proto.map_type.value_type).elem_type, None, "map")
        if kind not in ("tensor_type", "sparse_tensor_type"):
            return cls()
        tensor = getattr(proto, kind)
        if not tensor.HasField("shape"):
            return cls(tensor.elem_type)
        dims = tensor.shape.dim
        shape = (d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None for d in dims)
        return cls(tensor.elem_type, tuple(shape))

    @classmethod
    def of_array(cls, array: np.ndarray) -> "TensorType":
        return cls(elem_type_of(array.dtype), array.shape)

    def value_info(self, name: str) -> ValueInfoProto:
        """The declaration of a plain tensor of this type."""
        return helper.make_tensor_value_info(name, self.elem_type, self.shape)

    @property
    def dtype(self) -> str | None:
        name = dtype_name(self.elem_type)
        return f"{self.container}<{name or '?'}>" if self.container else name

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(dim, int) for dim in self.shape)

    @property
    def strides(self) -> Shape | None:
        """Row-major strides, in elements."""
        shape = self.shape
        return None if shape is None else tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))

    @property
    def size(self) -> Dim:
        return None if self.shape is None else product(self.shape)

    @property
    def nbytes(self) -> Dim:
        bits, size = element_bits(self.elem_type), self.size
        if bits is None or size is None or self.shape is None:
            return None
        if isinstance(size, int):
            return (size * bits + 7) // 8
        return product((bits // 8, *self.shape)) if bits % 8 == 0 else f"({size})*{bits}/8"

    def __str__(self) -> str:
        return f"{self.dtype or '?'}{'' if self.container else ' ' + shape_text(self.shape)}"


def shape_text(shape: Iterable[Dim] | None) -> str:
    """(1, batch, ?)"""
    if shape is None:
        return "(unknown rank)"
    return f"({', '.join('?' if dim is None else str(dim) for dim in shape)})"


def product(dims: Iterable[Dim]) -> Dim:
    number, symbols, unknown = 1, [], False
    for dim in dims:
        if dim is None:
            unknown = True
        elif isinstance(dim, str):
            symbols.append(dim)
        else:
            number *= dim
            if abs(number) >> 256:  # only a damaged file gets here, and its product could fill pages
                number, unknown = 1, True
    if number == 0 or not (symbols or unknown):
        return number
    if unknown:
        return None
    if number == 1 and len(symbols) == 1:
        return symbols[0]
    factors = [symbol if symbol.replace("*", "_").isidentifier() else f"({symbol})" for symbol in symbols]
    return "*".join(factors if number == 1 else [str(number), *factors])


@cache
def numpy_dtype(elem_type: int) -> np.dtype | None:
    try:
        return helper.tensor_dtype_to_np_dtype(elem_type)
    except KeyError:
        return None


def elem_type_of(dtype: np.dtype) -> int:
    return TensorProto.STRING if dtype.kind in "OUS" else helper.np_dtype_to_tensor_dtype(dtype)


@cache
def dtype_name(elem_type: int) -> str | None:
    dtype = numpy_dtype(elem_type)
    return None if dtype is None else "string" if elem_type == TensorProto.STRING else dtype.name


@cache
def element_bits(elem_type: int) -> int | None:
    """Bits per element as ONNX stores them. Strings have no fixed size."""
    dtype = numpy_dtype(elem_type)
    if dtype is None or elem_type == TensorProto.STRING:
        return None
    packed = {"int2": 2, "int4": 4, "float4": 4, "float6": 6}
    return packed.get(dtype.name.removeprefix("u").split("_")[0], 8 * dtype.itemsize)


def is_float(dtype: np.dtype) -> bool:
    """True also for bfloat16 and the float8 types, which numpy does not count as floating."""
    return dtype.kind == "f" or "float" in dtype.name


def bytes_text(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 1024:
            return f"{count:,.0f} B" if unit == "B" else f"{count:,.1f} {unit}"
        count /= 1024
    return f"{count:,.1f} TiB"
