"""The contents of small tensors under arithmetic, which is how exporters compute shapes inside a graph."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from inspector._graph.types import numpy_dtype
from inspector._shapes.call import Call, Undetermined, folds
from inspector._shapes.rules.elementwise import reduced_axes
from inspector._shapes.sizes import Expression, Size, at_most, ceil_divide, lowest, maximum, minimum
from inspector._shapes.values import FLOATS, INTEGERS


@dataclass(frozen=True)
class Ratio:
    """A symbolic size that was cast to a float and scaled."""

    top: Size
    bottom: int = 1


def _exact(entry: Any) -> Ratio | None:
    """The entry, if float arithmetic on it does not round at the sizes that tensors have."""
    if isinstance(entry, float) and abs(entry) < 2**16:
        entry = Ratio(*entry.as_integer_ratio())
    return entry if isinstance(entry, Ratio) and entry.bottom in (1, 2, 4, 8, 16, 32, 64) else None


def _on_ratios(op: str, first: Any, second: Any) -> Ratio | None:
    a, b = _exact(first), _exact(second)
    if a is None or b is None:
        return None
    if op == "Mul":
        return Ratio(a.top * b.top, a.bottom * b.bottom)
    if op == "Div":
        return Ratio(a.top * b.bottom, a.bottom * b.top) if isinstance(b.top, int) and b.top > 0 else None
    if op in ("Add", "Sub"):
        return Ratio(_ON_SIZES[op](a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom)
    return None


def _truncated(a: Size, b: Size) -> Size | None:
    if b == 0 or lowest(b) < 0:
        return None
    if lowest(a) >= 0 or a % b == 0:
        return a // b
    return -(-a // b) if at_most(a, 0) else None


def _at_most(a: Size, b: Size) -> bool | None:
    # A comparison may choose a branch, and an empty cache of past tokens is common: here an axis may be 0 long.
    return True if at_most(a, b, 0) else False if at_most(b + 1, a, 0) else None


def _equal(a: Size, b: Size) -> bool | None:
    return True if a == b else False if _at_most(a, b) is False or _at_most(b, a) is False else None


_ON_SIZES: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _truncated,
    "Mod": lambda a, b: a % b if b != 0 and lowest(b) >= 0 else None,
    "Fmod": lambda a, b: a % b if b != 0 and min(lowest(a), lowest(b)) >= 0 else None,
    "Pow": lambda a, b: reduce(operator.mul, [a] * b, 1) if isinstance(b, int) and 0 <= b <= 4 else None,
    "Min": minimum,
    "Max": maximum,
    "Equal": _equal,
    "LessOrEqual": _at_most,
    "GreaterOrEqual": lambda a, b: _at_most(b, a),
    "Less": lambda a, b: _at_most(a + 1, b),
    "Greater": lambda a, b: _at_most(b + 1, a),
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
}
_ON_NUMBERS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "Mod": np.mod,
    "Fmod": np.fmod,
    "Pow": np.power,
    "Min": np.minimum,
    "Max": np.maximum,
    "Equal": np.equal,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "Greater": np.greater,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
}


def _each(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*(array.astype(object) for array in arrays)), object)


def _combined(op: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if object not in (a.dtype, b.dtype):
        if op in ("Div", "Mod", "Fmod") and not b.all():
            raise Undetermined
        return np.asarray(_ON_NUMBERS[op](a, b))

    def one(x: Any, y: Any) -> Any:
        if isinstance(x, int | Expression) and isinstance(y, int | Expression):
            return _ON_SIZES[op](x, y)
        return _on_ratios(op, x, y)

    return _each(one, a, b)


@folds("Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Or Pow Sub Sum Xor")
def binary(call: Call, shape: Any) -> Any:
    if call.version < 7:
        raise Undetermined
    op = "Fmod" if call.attribute("fmod") else "Add" if call.node.op == "Sum" else call.node.op
    return reduce(lambda a, b: _combined(op, a, b), map(call.entries, range(len(call.inputs))))


def _whole(entry: Any, rounding: Callable[[Size, int], Size]) -> Ratio | None:
    if isinstance(entry, float) and np.isfinite(entry):
        entry = Ratio(*entry.as_integer_ratio())
    return Ratio(rounding(entry.top, entry.bottom)) if isinstance(entry, Ratio) else None


_UNARY: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {  # on arrays of numbers; on one entry
    "Neg": (np.negative, lambda x: -x if isinstance(x, int | Expression) else _on_ratios("Mul", x, -1.0)),
    "Abs": (np.abs, lambda x: maximum(x, -x) if isinstance(x, int | Expression) else None),
    "Not": (np.logical_not, lambda x: None if x is None else not x),
    "Floor": (np.floor, lambda x: _whole(x, operator.floordiv)),
    "Ceil": (np.ceil, lambda x: _whole(x, ceil_divide)),
    "Round": (np.rint, lambda x: None),
    "Sign": (np.sign, lambda x: None),
    "Sqrt": (np.sqrt, lambda x: None),
    "Reciprocal": (np.reciprocal, lambda x: None),
}


@folds(" ".join(_UNARY))
def unary(call: Call, shape: Any) -> Any:
    data, (on_numbers, on_entry) = call.entries(0), _UNARY[call.node.op]
    return _each(on_entry, data) if data.dtype == object else on_numbers(data)


@folds("Cast CastLike")
def cast(call: Call, shape: Any) -> Any:
    data, target = call.entries(0), call.attribute("to", call[1].elem)
    if data.dtype != object:
        converted = data.astype(numpy_dtype(target))
        if data.dtype.kind == "f" and target in INTEGERS and not np.array_equal(converted, np.trunc(data)):
            raise Undetermined  # out of range, where runtimes differ
        return converted

    def to_float(entry: Any) -> Any:
        return Ratio(entry) if isinstance(entry, Expression) else float(entry) if isinstance(entry, int) else entry

    def to_integer(entry: Any) -> Any:
        if isinstance(entry, Ratio):
            return _truncated(entry.top, entry.bottom)
        return int(entry) if isinstance(entry, bool | float) else entry

    if target not in (*FLOATS, TensorProto.INT32, TensorProto.INT64):
        raise Undetermined
    return _each(to_float if target in FLOATS else to_integer, data)


@folds("Where")
def where(call: Call, shape: Any) -> Any:
    def choose(condition: Any, a: Any, b: Any) -> Any:
        return a if a == b or condition else None if condition is None else b

    arrays = [call.entries(position) for position in range(3)]
    return _each(choose, *arrays) if any(array.dtype == object for array in arrays) else np.where(*arrays)


@folds("Clip")
def clip(call: Call, shape: Any) -> Any:
    if call.version < 11:
        raise Undetermined
    data = call.entries(0)
    for position, op in ((1, "Max"), (2, "Min")):
        data = _combined(op, data, call.entries(position)) if call.has(position) else data
    return data


@folds("ReduceMax ReduceMin ReduceProd ReduceSum")
def reduction(call: Call, shape: Any) -> Any:
    op = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul", "ReduceSum": "Add"}[call.node.op]
    data = call.entries(0)
    if not 0 < data.size <= 32:
        raise Undetermined
    for axis in reduced_axes(call):
        data = reduce(lambda a, b: _combined(op, a, b), np.split(data, data.shape[axis], axis))
    return data
