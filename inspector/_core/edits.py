"""The record of one edit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inspector._core.errors import counted
from inspector._core.plain import plain


@dataclass(frozen=True, eq=False)
class Edit:
    """One call of an `Editor` method, as data. Findings and repairs carry their fixes in this form.

    Args:
        method: The name of the `Editor` method.
        args: Its positional arguments.
        options: Its keyword arguments.

    Example:
        >>> editor.apply(oi.Edit("set_attributes", ("/Softmax",), {"axis": 1}))
    """

    method: str
    args: tuple[Any, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Edit):
            return NotImplemented
        return _same((self.method, self.args, self.options), (other.method, other.args, other.options))

    def __hash__(self) -> int:
        return hash(self.method)

    def __repr__(self) -> str:
        parts = [*map(_brief, self.args), *(f"{key}={_brief(value)}" for key, value in self.options.items())]
        return f"{self.method}({', '.join(parts)})"

    def to_dict(self) -> dict[str, Any]:
        """A description for reports, with large arrays summarised. A recipe is the form that replays."""
        options = {key: _described(value) for key, value in self.options.items()}
        return {"method": self.method, "args": [_described(value) for value in self.args], "options": options}


def _is_large(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size > 16


def _brief(value: Any) -> str:
    """One short line, whatever the value."""
    if _is_large(value):
        return f"<{value.dtype} array {value.shape}>"
    if type(value).__name__ == "ModelProto":  # this module does not import onnx
        return f"<model of {counted(len(value.graph.node), 'node')}>"
    if isinstance(value, Mapping):
        return f"{{{_some([f'{key!r}: {_brief(item)}' for key, item in value.items()])}}}"
    if isinstance(value, list | tuple):
        items = _some([_brief(item) for item in value])
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    first, *rest = repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value).split("\n")
    return f"<{first}>" if rest else first


def _some(items: list[str]) -> str:
    return ", ".join(items if len(items) <= 10 else [*items[:8], f"and {len(items) - 8:,} more"])


def _described(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    return _brief(value) if _is_large(value) else plain(value)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        a, b = np.asarray(a), np.asarray(b)
        return (a.dtype, a.shape) == (b.dtype, b.shape) and (a.tobytes() == b.tobytes() or np.array_equal(a, b))
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b)
