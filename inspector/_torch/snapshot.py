"""A module or function as it was at one moment. Runs use copies of that, so the user's objects are never written to."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from inspector._torch.copying import Copier
from inspector._torch.redirecting import redirected
from inspector._torch.sharing import TensorSharing

# Copying this much takes a few milliseconds, and makes a small module wholly independent of what the user does next.
COPIED_WEIGHT_BYTES = 1 << 24
# Buffers and caches get more, since the user's next call is likely to overwrite them.
COPIED_STATE_BYTES = 1 << 27


class Snapshot:
    """It shares the memory of large weights with the module, and raises `ModuleChanged` once they are overwritten.

    A module that a function reaches indirectly is added when a run first touches it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        tensors = TensorSharing(COPIED_WEIGHT_BYTES, COPIED_STATE_BYTES)
        self.check = tensors.check
        self._function, self._copier = function, Copier(tensors)
        with torch.inference_mode(False):
            self._copy = self._copier(function)

    def parameters(self) -> list[torch.Tensor]:
        return list(self._copy.parameters()) if isinstance(self._copy, torch.nn.Module) else []

    @contextmanager
    def stand_in(self, *, wide: bool = False) -> Iterator[Callable[..., Any]]:
        """A copy for one run, with `wide` in float64. Run it under a `Recorder`, which diverts writes to weights."""
        share = TensorSharing()

        def widened(tensor: torch.Tensor) -> torch.Tensor:
            made = share(tensor)
            if made is not tensor and made.is_floating_point():
                made.data = made.data.double()
            return made

        self.check()
        with redirected(self._function, [self._copier, Copier(widened if wide else share)]) as function:
            yield function
        self.check()


def private_copy(value: Any) -> Any:
    """A copy of an input of any class, such as a key-value cache, that shares no memory. Modules in it stay."""
    with torch.inference_mode(False):
        return Copier(TensorSharing(math.inf, math.inf), modules=False)(value)
