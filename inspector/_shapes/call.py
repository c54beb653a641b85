"""One node as its shape rule sees it, and the registers of rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from inspector._graph.graph import Node
from inspector._shapes.sizes import Size, is_unknown, maximum, shown, unknown_size
from inspector._shapes.values import ABSENT, MAX_RANK, Dims, PartialDims, Value, is_followed

if TYPE_CHECKING:
    from inspector._shapes.walk import Bodies


class Mismatch(Exception):
    """The node cannot run on inputs of these shapes. The text completes "Reshape 'name' ..."."""


class Undetermined(Exception):
    """Too little is known of the inputs to tell the outputs' shapes."""


class Call:
    __slots__ = ("bodies", "inputs", "node", "version")

    def __init__(self, node: Node, inputs: Sequence[Value], version: int, bodies: Bodies | None = None) -> None:
        self.node, self.inputs, self.bodies = node, inputs, bodies
        self.version = version  # the opset in which the operator last changed

    def __getitem__(self, position: int) -> Value:
        return self.inputs[position] if position < len(self.inputs) else ABSENT

    def has(self, position: int) -> bool:
        return self[position] is not ABSENT

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def known(self, position: int) -> Dims | None:
        """The input's shape, if at least its rank is known."""
        return self[position].shape  # type: ignore[return-value]

    def shape(self, position: int, *ranks: int, least: int = 0) -> Dims:
        """The input's shape, which must be of one of the ranks, if any are given."""
        shape = self.known(position)
        if shape is None:
            if len(ranks) != 1 or ranks[0] > MAX_RANK:
                raise Undetermined
            return tuple(unknown_size() for _ in range(ranks[0]))
        if (ranks and len(shape) not in ranks) or len(shape) < least:
            wanted = " or ".join(map(str, ranks)) or f"{least} or more"
            raise Mismatch(f"wants {self.name(position)} to be of rank {wanted}, but it is of rank {len(shape)}")
        return shape

    def name(self, position: int) -> str:
        return repr(self.node.inputs[position])

    def entries(self, position: int) -> np.ndarray:
        """The contents of a small input, with None for each that is unknown."""
        value = self[position]
        if value.data is not None:
            return value.data
        if not is_followed(value.elem, value.shape):
            raise Undetermined
        return np.full(value.shape, None, object)  # type: ignore[arg-type]

    def listed(self, position: int, attribute: str = "") -> list[Any] | None:
        """A list that old opsets give as an attribute and new ones as an input. None if it is left out."""
        if attribute in self.node.attributes:
            return list(self.node.attributes[attribute])
        return self.entries(position).ravel().tolist() if self.has(position) else None

    def numbers(self, position: int, attribute: str = "") -> list[Any] | None:
        """As `listed`, where only plain numbers will do."""
        values = self.listed(position, attribute)
        if values and not all(isinstance(value, int | float) for value in values):
            raise Undetermined
        return values

    def scalar(self, position: int) -> Any:
        """The only entry of an input, or None if it is unknown."""
        data = self[position].data
        return data.ravel().tolist()[0] if data is not None and data.size == 1 else None

    def axis(self, rank: int, default: int | None = None, name: str = "axis") -> int:
        return checked_axis(self.attribute(name, default), rank, name)


def checked_axis(axis: int, rank: int, name: str = "axis") -> int:
    if not -rank <= axis < rank:
        allowed = f"has axes {-rank} to {rank - 1}" if rank else "has no axes"
        raise Mismatch(f"has {name} {axis}, but a tensor of rank {rank} {allowed}")
    return axis % rank


def checked_axes(axes: Iterable[int], rank: int, *, may_repeat: bool = False) -> list[int]:
    checked = [checked_axis(axis, rank) for axis in axes]
    if not may_repeat and len(set(checked)) != len(checked):
        raise Mismatch(f"names an axis twice in {text(checked)}")
    return checked


def text(shape: Iterable[Size | None]) -> str:
    return f"({', '.join('?' if size is None else str(size) for size in map(shown, shape))})"


def differ(a: Size | None, b: Size | None) -> bool:
    """True only where no choice of sizes for the named axes makes them equal."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def equal(a: Size, b: Size, what: str) -> Size:
    """The better known of two sizes that must be equal."""
    if differ(a, b):
        raise Mismatch(f"wants {what} to be equal, but they are {a} and {b}")
    return b if isinstance(b, int) or is_unknown(a) else a


def broadcast(*shapes: Dims) -> Dims:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape != result:
            rank = max(len(result), len(shape))
            pairs = list(zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape))
            for axis, (a, b) in enumerate(pairs):
                if differ(a, b) and 1 not in (a, b):
                    problem = f"axis {axis - rank} is {a} in one and {b} in the other, and must be equal or 1"
                    raise Mismatch(f"cannot broadcast {text(result)} with {text(shape)}: {problem}")
            result = tuple(_broadcast_size(a, b) for a, b in pairs)
    return result


def _broadcast_size(a: Size, b: Size) -> Size:
    if a == b or b == 1:
        return a
    if a == 1 or isinstance(b, int):
        return b
    if isinstance(a, int):
        return a
    return unknown_size() if is_unknown(a) or is_unknown(b) else maximum(a, b)


def check_broadcasts_to(call: Call, position: int, target: Dims) -> None:
    shape = call.known(position)
    if shape is None:
        return
    if len(shape) > len(target) or any(a != 1 and differ(a, b) for a, b in zip(shape[::-1], target[::-1])):
        raise Mismatch(f"wants {call.name(position)} to broadcast to {text(target)}, but it is {text(shape)}")


def with_size(shape: PartialDims, axis: int, size: Size | None) -> PartialDims:
    return (*shape[:axis], size, *shape[axis + 1 :])


def quotient(size: Size, divisor: int, what: str) -> Size:
    if divisor <= 0 or (isinstance(size, int) and size % divisor):
        raise Mismatch(f"wants {what} to be a multiple of {divisor}, but it is {size}")
    return size // divisor


# A rule gives each output as a shape, or as a Value where the schema does not tell the element type.
Output = PartialDims | Value | None
Rule = Callable[[Call], Output | list[Output]]
Fold = Callable[[Call, Any], Any]  # from the first output's shape, which is small: its contents

RULES: dict[tuple[str, str], Rule] = {}
FOLDS: dict[str, Fold] = {}

_R = TypeVar("_R", bound=Rule)
_F = TypeVar("_F", bound=Fold)


def infers(ops: str, domain: str = "") -> Callable[[_R], _R]:
    """Register the shape rule of the operators, whose names are separated by spaces."""

    def register(rule: _R) -> _R:
        RULES.update({(domain, op): rule for op in ops.split()})
        return rule

    return register


def folds(ops: str) -> Callable[[_F], _F]:
    """Register how the contents of the operators' small outputs follow from those of their inputs."""

    def register(fold: _F) -> _F:
        FOLDS.update(dict.fromkeys(ops.split(), fold))
        return fold

    return register
