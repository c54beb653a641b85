"""Tensors of our own on the memory of the user's, which is read and never written."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from inspector._torch.arrays import is_plain
from inspector._torch.loading import ModuleChanged

# Counters and statistics are this small. They are always copied, since code may also write to them through numpy.
SMALL_BYTES = 1 << 16
# Enough bytes to notice a checkpoint that was loaded through `.data`, which no version counter shows.
PROBED_BYTES = 256


class TensorSharing:
    """Makes new tensors. They get a copy of the memory while its allowance lasts, and after that share it."""

    def __init__(self, weight_bytes: float = 0, state_bytes: float = 0) -> None:
        self._allowance = {True: weight_bytes, False: state_bytes}
        self._storages: dict[int, tuple[Any, Any]] = {}  # theirs and ours, so that tied tensors stay tied
        self._shared: dict[int, _Shared] = {}

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return tensor  # only its class knows where its values are
        with torch._C.DisableTorchFunction():
            data = tensor.data
            if is_plain(data):
                data = _view_on(self._storage_for(tensor), data)
            return torch.Tensor._make_subclass(type(tensor), data, tensor.requires_grad)

    def _storage_for(self, tensor: torch.Tensor) -> Any:
        theirs = tensor.untyped_storage()
        if theirs._cdata not in self._storages:
            is_weight, size = isinstance(tensor, torch.nn.Parameter) or tensor.requires_grad, theirs.nbytes()
            is_copied = size <= max(SMALL_BYTES, self._allowance[is_weight])
            self._storages[theirs._cdata] = theirs, theirs.clone() if is_copied else theirs
            if is_copied:
                self._allowance[is_weight] -= size
            else:
                self._shared[theirs._cdata] = _Shared(tensor, theirs, _version(tensor), _probe(theirs))
        return self._storages[theirs._cdata][1]

    def check(self, tensor: torch.Tensor | None = None) -> None:
        """Raise if the user has written to the memory that this tensor shares, or by default to any."""
        keys = list(self._shared) if tensor is None else [tensor.untyped_storage()._cdata]
        if any(self._shared[key].has_changed() for key in keys if key in self._shared):
            raise ModuleChanged(
                "The module's weights were changed after the comparison began, so the values that it compared are "
                "gone. Compare again."
            )


@dataclass
class _Shared:
    tensor: torch.Tensor
    storage: Any
    version: int
    probe: bytes

    def has_changed(self) -> bool:
        still_theirs = self.tensor.untyped_storage()._cdata == self.storage._cdata  # `module.half()` leaves it to us
        return (still_theirs and _version(self.tensor) != self.version) or _probe(self.storage) != self.probe


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _probe(storage: Any) -> bytes:
    whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    return whole[:: len(whole) // PROBED_BYTES | 1].cpu().numpy().tobytes()


class CopyOnWrite:
    """Sends a run's writes to a copy of the memory, and its later reads too."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}  # with the original, which keeps its key from being reused

    def divert(self, tensor: torch.Tensor) -> None:
        """The run is about to write into memory that it did not allocate."""
        memory = tensor.untyped_storage() if is_plain(tensor) else tensor
        if _key(tensor) not in self._copies:
            self._copies[_key(tensor)] = memory, memory.clone()

    def current(self, value: Any) -> Any:
        """The nested value, with each tensor on the memory that now holds its values."""
        return tree_map_only(torch.Tensor, self._diverted, value) if self._copies else value

    def _diverted(self, tensor: torch.Tensor) -> torch.Tensor:
        if (copies := self._copies.get(_key(tensor))) is None:
            return tensor
        return _view_on(copies[1], tensor) if is_plain(tensor) else copies[1]


def _key(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata if is_plain(tensor) else id(tensor)


def _view_on(storage: Any, like: torch.Tensor) -> torch.Tensor:
    """Unlike `detach`, this has its own version counter, so a pending backward pass of the user's is not affected."""
    empty = torch.empty(0, dtype=like.dtype, device=like.device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())
