"""Between PyTorch's tensors and numpy's arrays."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """A copy, in row-major order."""
    tensor = tensor.detach()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    flat = tensor.cpu().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format).view(-1)
    return flat.view(torch.uint8).numpy().view(dtype_name(tensor)).reshape(tuple(tensor.shape))


def from_numpy(array: np.ndarray) -> torch.Tensor:
    flat = np.array(array, order="C").reshape(-1)
    if not flat.size:
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
    return torch.from_numpy(flat.view(np.uint8)).view(getattr(torch, array.dtype.name)).reshape(array.shape)


def storage_bytes(tensor: torch.Tensor) -> np.ndarray:
    """All the memory that the tensor is a view of. On the CPU this is no copy."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage()).cpu().numpy()


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether storage, offset and strides say all about its values."""
    special = tensor.is_nested or tensor.is_quantized or tensor.is_meta or tensor.is_conj() or tensor.is_neg()
    return tensor.layout == torch.strided and not special and type(tensor) in (torch.Tensor, torch.nn.Parameter)


class Weights(Mapping[str, np.ndarray]):
    """The memory of a module's own tensors, fetched when asked for: a run need not copy the whole model."""

    def __init__(self, check: Callable[[torch.Tensor], None]) -> None:
        self.tensors: dict[str, Any] = {}
        self._check = check  # raises if the memory no longer holds what the run read

    def __getitem__(self, key: str) -> np.ndarray:
        self._check(self.tensors[key])
        return storage_bytes(self.tensors[key])

    def __contains__(self, key: object) -> bool:
        return key in self.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)
