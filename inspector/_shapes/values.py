"""What inference knows of one value: its type, its shape and, where it is small, its contents."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce

import numpy as np
from onnx import TensorProto, TypeProto
from onnx.numpy_helper import to_array

from inspector._graph.types import TensorType
from inspector._shapes.sizes import Size, named, shown, unknown_size

MAX_RANK = 64  # numpy's limit; also keeps a hostile shape input from allocating
MAX_ITEMS = 512  # of a tensor or sequence whose contents are followed

FLOATS = frozenset({TensorProto.FLOAT, TensorProto.DOUBLE})
INTEGERS = frozenset(getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64))

# Rules never see None in a tensor's shape: see `Value.settled`. They may return it.
Dims = tuple[Size, ...]
PartialDims = tuple[Size | None, ...]


@dataclass(frozen=True, eq=False)
class Value:
    elem: int = TensorProto.UNDEFINED
    shape: PartialDims | None = None
    data: np.ndarray | None = None  # of dtype object where an entry is symbolic, or None for unknown
    container: str = ""  # "sequence", "optional" or "map"
    element: Value | None = None  # what all of a container's items have in common; None for an empty sequence
    items: tuple[Value, ...] | None = None  # those of a sequence of known length

    @cached_property
    def type(self) -> TensorType:
        shape = None if self.shape is None else tuple(map(shown, self.shape))
        return TensorType(self.elem, shape, self.container)

    @property
    def constant(self) -> np.ndarray | None:
        """The contents, if all are numbers."""
        return None if self.data is None or self.data.dtype == object else self.data

    def settled(self) -> Value:
        """Each unknown size as a symbol of its own, so that later nodes can still tell that it is the same one."""
        if self.shape is None or None not in self.shape:
            return self
        return replace(self, shape=tuple(unknown_size() if size is None else size for size in self.shape))

    def same(self, other: Value | None) -> bool:
        if other is self or other is None:
            return other is self
        if (self.elem, self.shape, self.container) != (other.elem, other.shape, other.container):
            return False
        if self.container:
            mine, theirs = ((value.element, *(value.items or ())) for value in (self, other))
            if len(mine) != len(theirs) or (self.items is None) != (other.items is None):
                return False
            return all(b is None if a is None else a.same(b) for a, b in zip(mine, theirs))
        if self.data is None or other.data is None:
            return self.data is other.data
        return self.data.dtype == other.data.dtype and self.data.tobytes() == other.data.tobytes()


UNKNOWN = Value()
ABSENT = Value()  # an optional input that is left out


@lru_cache(maxsize=4096)
def tensor(elem: int, shape: PartialDims | None) -> Value:
    """Shared, since a graph has few distinct shapes."""
    return Value(elem, shape)


def is_followed(elem: int, shape: Sequence[Size | None] | None) -> bool:
    """Whether a tensor is of the kind that shapes are computed with."""
    if shape is None or not all(isinstance(size, int) and 0 <= size <= MAX_ITEMS for size in shape):
        return False
    count = math.prod(shape)  # type: ignore[arg-type]
    return count <= 32 if elem in FLOATS else count <= MAX_ITEMS and (elem in INTEGERS or elem == TensorProto.BOOL)


def stored(proto: TensorProto) -> Value:
    """A weight. Its bytes are read only if it is small and inline."""
    elem, shape = proto.data_type, tuple(proto.dims)
    if min(shape, default=0) < 0:
        return tensor(elem, None)
    if proto.data_location != TensorProto.EXTERNAL and is_followed(elem, shape):
        try:
            return Value(elem, shape, to_array(proto))
        except (ValueError, TypeError):  # the data does not fill the shape
            pass
    return tensor(elem, shape)


def declared(proto: TypeProto) -> Value:
    kind = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type", "map_type"):
        inner = proto.map_type.value_type if kind == "map_type" else getattr(proto, kind).elem_type
        return holding(kind.removesuffix("_type"), declared(inner))
    known = TensorType.of(proto)
    sizes = tuple(named(dim) if isinstance(dim, str) else dim for dim in known.shape or ())
    return tensor(known.elem_type, None if known.shape is None else sizes)


def holding(container: str, element: Value) -> Value:
    return Value(element.elem, container=container, element=element)


def sequence(items: Iterable[Value], elem: int = TensorProto.UNDEFINED) -> Value:
    listed = tuple(items)
    element = reduce(common, listed) if listed else None
    elem = element.elem if element else elem
    return Value(elem, container="sequence", element=element, items=listed if len(listed) <= MAX_ITEMS else None)


def common(a: Value, b: Value) -> Value:
    """What holds of a value that may be either."""
    if a.same(b):
        return a
    if a.container != b.container:
        # An optional that holds a value may stand where the value itself does.
        held = [v.element if v.container == "optional" and v.element else v for v in (a, b)]
        return common(*held) if held[0].container == held[1].container else UNKNOWN
    elem = a.elem if a.elem == b.elem else TensorProto.UNDEFINED
    if a.container:
        element = common(a.element, b.element) if a.element and b.element else a.element or b.element
        return Value(elem, container=a.container, element=element)
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return tensor(elem, None)
    return tensor(elem, tuple(x if x == y else None for x, y in zip(a.shape, b.shape)))
