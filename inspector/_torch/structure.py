"""Taking a call's arguments and results apart into tensors, and building fresh copies of them.

Unlike `_core.nesting`, this also looks inside plain objects, such as a cache that a call changes in place.
"""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np
import torch

_DEEPEST = 8  # an encoder-decoder cache holds its tensors six levels down
_LONGEST = 512  # a longer container with no tensor in it is a table, such as a vocabulary, and is not state


@dataclass(frozen=True, slots=True)
class Slot:
    """The place of a tensor. A numpy array has no device."""

    path: str
    dtype: Any
    device: torch.device | None


@dataclass(frozen=True, slots=True, eq=False)
class Kept:
    """A value that every copy shares."""

    value: Any

    def __eq__(self, other: Any) -> bool:
        if type(other) is not Kept or type(self.value) is not type(other.value):
            return False
        return self.value is other.value or (isinstance(self.value, int | float | str) and self.value == other.value)


@dataclass(frozen=True, slots=True)
class Nest:
    kind: type
    keys: tuple[Any, ...]
    items: tuple["Form", ...]


Form = Slot | Kept | Nest


@dataclass
class Parts:
    """The leaves of a value by their paths, such as "state.0", in the order that exporters flatten them."""

    tensors: dict[str, Any] = field(default_factory=dict)
    numbers: dict[str, int | float] = field(default_factory=dict)


def taken_apart(value: Any) -> tuple[Form, Parts]:
    parts = Parts()
    return _form(value, "", parts, ()), parts


def rebuilt(form: Form, tensor_for: Callable[[Slot], Any]) -> Any:
    """The value again, in new containers and objects."""
    if isinstance(form, Slot):
        return tensor_for(form)
    if isinstance(form, Kept):
        return form.value
    kind, items = form.kind, {key: rebuilt(item, tensor_for) for key, item in zip(form.keys, form.items)}
    if issubclass(kind, Mapping):
        return kind(**items) if dataclasses.is_dataclass(kind) else items
    if issubclass(kind, list | tuple):
        return kind(*items.values()) if hasattr(kind, "_fields") else kind(items.values())
    duplicate: Any = object.__new__(kind)
    for name, item in items.items():
        object.__setattr__(duplicate, name, item)
    return duplicate


def _form(value: Any, path: str, parts: Parts, outer: tuple[int, ...]) -> Form:
    if _is_tensor(value):
        path = sys.intern(path or "0")
        parts.tensors[path] = value
        return Slot(path, value.dtype, value.device if isinstance(value, torch.Tensor) else None)
    if isinstance(value, int | float | np.number):
        parts.numbers[sys.intern(path or "0")] = value.item() if isinstance(value, np.number) else value
    children = None if len(outer) >= _DEEPEST or id(value) in outer else _children(value)
    if children is None or (len(children) > _LONGEST and not any(map(_is_tensor, children.values()))):
        return Kept(value)
    inside = (*outer, id(value))
    items = (_form(child, f"{path}.{key}" if path else str(key), parts, inside) for key, child in children.items())
    return Nest(type(value), tuple(children), tuple(items))


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")


def _children(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value))
    if callable(value) or isinstance(value, Enum):  # modules, functions and classes
        return None
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    is_plain = type(value).__new__ is object.__new__ and hasattr(value, "__dict__")
    return dict(vars(value)) if is_plain else None
