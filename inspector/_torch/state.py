"""Leaving the user's module, and the process, as they were before a run."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

_ONE_AT_A_TIME = threading.RLock()  # the switches and hooks below are global


class Modules:
    """Follows which module is running, and notes each one's state before it first runs.

    Modules are met through global hooks, so that those which a plain function calls are covered too.
    """

    def __init__(self) -> None:
        self.stack: list[torch.nn.Module] = []
        self.evaluating = False  # run each module as after eval()
        self.paths: dict[int, str] = {}
        self.tensor_names: dict[int, str] = {}
        self._attributes: list[tuple[Any, Any]] = []
        self._tensors: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._thread = threading.get_ident()

    @property
    def current(self) -> str | None:
        return self.paths.get(id(self.stack[-1])) if self.stack else None

    def meet(self, root: torch.nn.Module, prefix: str = "") -> None:
        for path, module in root.named_modules(prefix=prefix):
            if id(module) in self.paths:
                continue
            self.paths[id(module)] = path
            containers = [vars(module), *(v for v in vars(module).values() if isinstance(v, list | dict | set))]
            self._attributes += [(container, copy(container)) for container in containers]
            for name, tensor in (*module.named_parameters(path, False), *module.named_buffers(path, False)):
                self.tensor_names.setdefault(id(tensor), name)
            # BatchNorm's kernel changes its statistics without declaring it.
            if module.training:
                for buffer in module.buffers(recurse=False):
                    self.protect(buffer)

    def protect(self, tensor: torch.Tensor) -> None:
        """The run is about to write into a tensor that is not its own."""
        with torch._C._DisableTorchDispatch():
            if not torch.nn.parameter.is_lazy(tensor):
                self._tensors.append((tensor, tensor.detach().clone()))

    def _enter(self, module: torch.nn.Module, _: Any) -> None:
        if threading.get_ident() == self._thread:
            if id(module) not in self.paths:
                self.meet(module, type(module).__name__)
            if self.evaluating and not self.stack:
                module.eval()
            self.stack.append(module)

    def _leave(self, module: torch.nn.Module, *_: Any) -> None:
        if threading.get_ident() == self._thread and self.stack and self.stack[-1] is module:
            self.stack.pop()

    def _restore(self) -> None:
        for tensor, before in reversed(self._tensors):
            with torch.inference_mode(tensor.is_inference()):
                tensor.data.copy_(before)
        for container, before in self._attributes:
            container.clear()
            container.extend(before) if isinstance(container, list) else container.update(before)


@contextmanager
def undisturbed(function: Any) -> Iterator[Modules]:
    """Run without gradients, with attention spelled out as exporters do, and put everything back afterwards."""
    with _ONE_AT_A_TIME, ExitStack() as stack:
        modules = Modules()
        stack.callback(modules._restore)
        if isinstance(owner := getattr(function, "__self__", function), torch.nn.Module):
            modules.meet(owner)
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        stack.enter_context(torch.random.fork_rng(devices=devices, device_type="cuda"))
        # A GPU's TF32 keeps 10 bits, which would look like a fault in every Conv.
        for backend in (torch.backends.cudnn.conv, torch.backends.cudnn.rnn, torch.backends.cuda.matmul):
            stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            backend.fp32_precision = "ieee"
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(register_module_forward_pre_hook(modules._enter))
        stack.enter_context(register_module_forward_hook(modules._leave, always_call=True))
        yield modules
