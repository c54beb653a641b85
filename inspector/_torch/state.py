"""The settings of the process during a run, and which module is running."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from inspector._torch.redirecting import ONE_RUN_AT_A_TIME


class Modules:
    """Follows which module is running. Global hooks tell it, so modules that a plain function calls are covered too."""

    def __init__(self) -> None:
        self.stack: list[torch.nn.Module] = []
        self.paths: dict[int, str] = {}
        self.tensor_names: dict[int, str] = {}
        self.drew_random_numbers = False
        self._owner: torch.nn.Module | None = None
        self._training: bool | None = None
        self._thread = threading.get_ident()

    @property
    def current(self) -> str | None:
        return self.paths.get(id(self.stack[-1])) if self.stack else None

    def meet_owner(self, function: Any) -> None:
        """Name layers and tensors from the module that is called, or whose method is."""
        if isinstance(owner := getattr(function, "__self__", function), torch.nn.Module):
            self._owner = owner
            self._meet(owner, "")

    def set_mode(self, training: bool) -> None:
        """Run every module as after train() or eval()."""
        self._training = training
        if self._owner is not None:
            _set_mode(self._owner, training)

    def _meet(self, root: torch.nn.Module, prefix: str) -> None:
        for path, module in root.named_modules(prefix=prefix):
            if id(module) not in self.paths:
                self.paths[id(module)] = path
                for name, tensor in (*module.named_parameters(path, False), *module.named_buffers(path, False)):
                    self.tensor_names.setdefault(id(tensor), name)

    def _enter(self, module: torch.nn.Module, _: Any) -> None:
        if threading.get_ident() == self._thread:
            if id(module) not in self.paths:
                self._meet(module, type(module).__name__)
            if self._training is not None and not self.stack and module is not self._owner:
                _set_mode(module, self._training)
            self.stack.append(module)

    def _leave(self, module: torch.nn.Module, *_: Any) -> None:
        if threading.get_ident() == self._thread and self.stack and self.stack[-1] is module:
            self.stack.pop()


def _set_mode(module: torch.nn.Module, training: bool) -> None:
    with suppress(NotImplementedError):  # the mode of an exported program is part of its graph
        module.train(training)


@contextmanager
def undisturbed() -> Iterator[Modules]:
    """Run without gradients, in full float32, and with attention spelled out as exporters do."""
    with ONE_RUN_AT_A_TIME, ExitStack() as stack:
        modules = Modules()
        stack.enter_context(random_state_kept(lambda: modules.drew_random_numbers))
        stack.enter_context(full_float32(on_gpu=torch.cuda.is_initialized()))
        stack.enter_context(
            _set(torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled, False)
        )
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(register_module_forward_pre_hook(modules._enter))
        stack.enter_context(register_module_forward_hook(modules._leave, always_call=True))
        yield modules


@contextmanager
def random_state_kept(drew_from_torch: Callable[[], bool]) -> Iterator[None]:
    """Put the global random generators back, unless it may be the user who moved them.

    That is so while we run in the background. Then only PyTorch's go back, and only if we are known to have used them.
    """
    in_foreground = threading.current_thread() is threading.main_thread()
    python, numpy, cpu = random.getstate(), np.random.get_state(), torch.get_rng_state()
    gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    try:
        yield
    finally:
        if in_foreground:
            random.setstate(python)
            np.random.set_state(numpy)
        if in_foreground or drew_from_torch():
            torch.set_rng_state(cpu)
            torch.cuda.set_rng_state_all(gpus)


@contextmanager
def full_float32(*, on_gpu: bool) -> Iterator[None]:
    """Turn TF32 off. It keeps 10 bits, which would look like a fault in every Conv.

    PyTorch has an old and a new set of switches, and refuses to read the old ones once the new ones disagree with them.
    `torch.backends.cudnn.flags` reads the old ones, so those are used unless the user has chosen the new.
    """
    cudnn = torch.backends.cudnn
    with ExitStack() as stack:
        try:
            stack.enter_context(_set(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"))
        except RuntimeError:
            stack.enter_context(_attribute_set(torch.backends.cuda.matmul, "fp32_precision", "ieee"))
        if on_gpu:
            try:
                stack.enter_context(_attribute_set(cudnn, "allow_tf32", False))
            except RuntimeError:
                for backend in (cudnn.conv, cudnn.rnn):
                    stack.enter_context(_attribute_set(backend, "fp32_precision", "ieee"))
        yield


def _attribute_set(owner: Any, name: str, value: Any) -> Any:
    return _set(partial(getattr, owner, name), partial(setattr, owner, name), value)


@contextmanager
def _set(read: Callable[[], Any], write: Callable[[Any], Any], value: Any) -> Iterator[None]:
    """Change a global setting for a while. If the user sets it to something else meanwhile, that stays."""
    if (before := read()) == value:
        yield
        return
    write(value)
    try:
        yield
    finally:
        with suppress(RuntimeError):
            if read() == value:
                write(before)
