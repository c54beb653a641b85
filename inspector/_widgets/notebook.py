"""What the notebook's variables have to offer. Nothing here runs the user's code or imports PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import numpy as np
import onnx
from IPython import get_ipython

from inspector._model.model import Model
from inspector._torch.loading import is_module


def variables() -> dict[str, Any]:
    shell = get_ipython()
    names = dict(shell.user_ns) if shell else {}
    return {name: value for name, value in names.items() if name[0] != "_" and name not in shell.user_ns_hidden}


def cells_run() -> int:
    """A count that moves whenever a cell may have changed a module or an array in place."""
    shell = get_ipython()
    return shell.execution_count if shell else 0


def after_each_cell(callback: Callable[[], object]) -> None:
    if shell := get_ipython():
        shell.events.register("post_run_cell", lambda _result: callback())


def _is_of(value: object, module: str, name: str) -> bool:
    """A value cannot be of a class whose module nobody has imported."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and issubclass(type(value), kind)


def is_tensor(value: object) -> bool:
    return issubclass(type(value), np.ndarray) or _is_of(value, "torch", "Tensor")


def holds_tensors(value: Any) -> bool:
    """Whether it is a tensor, or a short tuple, list or dict of them."""
    if not issubclass(type(value), tuple | list | Mapping):
        return is_tensor(value)
    return 0 < len(value) <= 256 and all(map(is_tensor, value.values() if isinstance(value, Mapping) else value))


def reference_name(value: Any) -> str:
    """What headings call a reference."""
    if is_module(value) or _is_of(value, "inspector._compare.references.recording", "Recording"):
        return "PyTorch"
    return "Reference"


def references() -> dict[str, Any]:
    """The variables that a model can be compared with: modules first, then other models, then functions."""

    def rank(value: object) -> int | None:
        if reference_name(value) == "PyTorch":
            return 0
        if issubclass(type(value), Model | onnx.ModelProto):
            return 1
        return 2 if type(value) is FunctionType and value.__module__ == "__main__" else None

    ranked = [(place, name, value) for name, value in variables().items() if (place := rank(value)) is not None]
    return {name: value for _, name, value in sorted(ranked, key=lambda entry: entry[:2])}
