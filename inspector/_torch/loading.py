"""What can be used without importing PyTorch, which is optional."""

import sys
from typing import Any

from inspector._core.errors import InspectorError


class ModuleChanged(InspectorError):
    """The user has overwritten weights that a comparison shares with their module."""


def require_torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise InspectorError(
            "This needs PyTorch, which is not installed. Install onnx-inspector with its 'torch' extra: "
            'pip install ".[torch]" in a clone.'
        ) from error
    return torch


def is_tensor(value: object) -> bool:
    """Whether this is a PyTorch tensor, without importing PyTorch to find out."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_module(value: object) -> bool:
    """By type alone: `isinstance` would run the code of a lazy proxy among a notebook's variables."""
    kind = getattr(sys.modules.get("torch.nn"), "Module", None)
    return isinstance(kind, type) and issubclass(type(value), kind)
