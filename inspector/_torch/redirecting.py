"""Making one thread use copies of all modules, however its code gets hold of them.

A function can reach a module through a global, a registry or another function, where no copy can be put in its place.
So `torch.nn.Module` is patched for the length of a run, as `torch.fx` does while it traces. Other threads keep using
the modules themselves.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from inspector._torch.copying import Copier

ONE_RUN_AT_A_TIME = threading.RLock()  # a run changes what the whole process shares


@contextmanager
def redirected(value: Any, copiers: Sequence[Copier]) -> Iterator[Any]:
    """Yield the value as copied by each copier in turn. Any other module that this thread touches is copied so too."""
    redirection, module = _Redirection(copiers), torch.nn.Module
    target, original = redirection.target, redirection.original
    with ONE_RUN_AT_A_TIME:
        set_attribute, delete_attribute = module.__setattr__, module.__delattr__
        patches = {
            "__getattribute__": lambda self, name: object.__getattribute__(target(self), name),
            "__setattr__": lambda self, name, value: set_attribute(target(self), name, value),
            "__delattr__": lambda self, name: delete_attribute(target(self), name),
            # A hook may look its module up in a dict of the user's.
            "__hash__": lambda self: object.__hash__(original(self)),
            "__eq__": lambda self, other: original(self) is original(other) or NotImplemented,
        }
        before = {name: vars(module).get(name) for name in patches}
        try:
            for name, patch in patches.items():
                setattr(module, name, patch)
            yield redirection.copy(value)
        finally:
            for name, member in before.items():
                if member is not None:
                    setattr(module, name, member)
                elif name in vars(module):
                    delattr(module, name)


class _Redirection:
    def __init__(self, copiers: Sequence[Copier]) -> None:
        self._copiers = copiers
        self._copies = copiers[-1].originals
        self._targets: dict[int, tuple[Any, Any]] = {}  # with the module, which keeps its identity from being reused
        self._thread: int | None = threading.get_ident()

    def target(self, module: Any) -> Any:
        if id(module) in self._copies or threading.get_ident() != self._thread:
            return module
        if id(module) not in self._targets:
            is_being_built = not object.__getattribute__(module, "__dict__")
            self._targets[id(module)] = module, module if is_being_built else self.copy(module)
        return self._targets[id(module)][1]

    def original(self, module: Any) -> Any:
        for copier in reversed(self._copiers):
            module = copier.originals.get(id(module), module)
        return module

    def copy(self, value: Any) -> Any:
        thread, self._thread = self._thread, None  # copying reads the modules themselves
        try:
            with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.inference_mode(False):
                for copier in self._copiers:
                    value = copier(value)
            return value
        finally:
            self._thread = thread
