"""Measuring a training step without allocating it, and without touching the user's module."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import psutil
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map

from inspector._core.errors import InspectorError
from inspector._torch.arrays import from_numpy
from inspector._torch.copying import Copier
from inspector._torch.redirecting import redirected
from inspector._torch.state import random_state_kept
from inspector._training.apply import without_recomputation
from inspector._training.calls import tensors_in
from inspector._training.step import TrainingStep
from inspector._training.trace import trace_step

Convert = Callable[[torch.Tensor], torch.Tensor]
Call = tuple[torch.nn.Module, tuple[Any, ...], dict[str, Any]]


def training_step(
    module: torch.nn.Module, inputs: Any, loss: Callable[[Any], Any] | None, batch: int | None = None
) -> TrainingStep:
    """One step on inputs of these sizes, or with another `batch` as their first axis."""
    module = without_recomputation(module)
    _check_plannable(module)
    args, kwargs = _arguments(module, inputs)
    if batch is not None:
        args, kwargs = _at_batch((args, kwargs), batch)
    step = _traced(module, args, kwargs, loss)
    if not module.training:
        step.notes.append("The module is in eval mode. The step was planned as it runs after module.train().")
    return step


def _check_plannable(module: torch.nn.Module) -> None:
    for name, part in module.named_modules():
        if isinstance(part, torch.jit.ScriptModule) or hasattr(part, "_orig_mod"):
            raise InspectorError(
                f"{repr(name) if name else 'The module'} is compiled or scripted, which hides its layers. "
                "Plan the module that it was made from."
            )
    if any(torch.nn.parameter.is_lazy(tensor) for tensor in (*module.parameters(), *module.buffers())):
        raise InspectorError("The module has lazy parameters, whose sizes are not known yet. Call it once first.")


def _traced(module: torch.nn.Module, args: Any, kwargs: Any, loss: Any) -> TrainingStep:
    tensors = [*module.parameters(), *module.buffers(), *tensors_in((args, kwargs))]
    try:
        return _without_values(module, args, kwargs, loss, tensors)
    except InspectorError:
        raise
    except Exception as error:
        if any(tensor.is_meta for tensor in tensors):
            raise InspectorError(
                f"A training step of {type(module).__name__} fails on the meta device: {_first_line(error)}\n"
                "If the inputs are right, it needs values: pass real weights and inputs. A small batch will do."
            ) from error
    # Either it reads values, or a fake kernel is stricter than the real one, or the inputs are wrong.
    return _with_values(module, args, kwargs, loss)


def _arguments(module: torch.nn.Module, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A dict goes by keyword where `forward` has its names, and otherwise in order."""
    if inputs is None:
        raise InspectorError(
            f"Planning {type(module).__name__} needs example inputs: a tensor, a tuple, or a dict by argument name. "
            'Only their shapes matter, so torch.empty(32, 3, 224, 224, device="meta") will do.'
        )
    inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
    inputs = tree_map(lambda leaf: from_numpy(leaf) if isinstance(leaf, np.ndarray) else leaf, inputs)
    if not isinstance(inputs, dict):
        return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}
    try:
        inspect.signature(module.forward).bind(**inputs)
    except TypeError:
        return tuple(inputs.values()), {}
    return (), inputs


def _at_batch(arguments: Any, batch: int) -> Any:
    size = next((len(tensor) for tensor in tensors_in(arguments) if tensor.dim()), None)

    def resized(leaf: Any) -> Any:
        is_batched = isinstance(leaf, torch.Tensor) and leaf.dim() and len(leaf) == size
        return leaf[[index % len(leaf) for index in range(batch)]] if is_batched else leaf

    return tree_map(resized, arguments)


def _without_values(
    module: torch.nn.Module, args: Any, kwargs: Any, loss: Any, tensors: list[torch.Tensor]
) -> TrainingStep:
    """Fake tensors, unlike meta ones, get their device's kernels: what attention and Dropout save depends on it."""
    devices = [tensor.device for tensor in tensors if not tensor.is_meta]
    home = next((device for device in devices if device.type != "cpu"), torch.device("cpu"))
    mode = FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False)

    def fake(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout != torch.strided:
            return tensor.detach()
        device = home if tensor.is_meta else tensor.device
        is_counter = tensor.dim() == 0 and not tensor.requires_grad
        value = tensor.item() if is_counter and not tensor.is_meta else 1
        with mode:
            if is_counter:  # a fake scalar can keep its value, which BatchNorm and schedules read
                return torch.tensor(value, dtype=tensor.dtype, device=device)
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)

    default = home if torch.empty(0).is_meta else nullcontext()
    with default, _stand_in((module, args, kwargs), fake) as copies, _silenced("torch._subclasses.fake_tensor"), mode:
        return trace_step(*copies, loss, None)


def _with_values(module: torch.nn.Module, args: Any, kwargs: Any, loss: Any) -> TrainingStep:
    try:
        with _stand_in((module, args, kwargs), lambda tensor: tensor.detach().clone()) as copies:
            step = trace_step(*copies, loss, psutil.virtual_memory().available // 2)
    except InspectorError:
        raise
    except Exception as error:
        raise InspectorError(
            f"A training step of {type(module).__name__} fails on these inputs: {_first_line(error)}\n"
            "Check that module(*inputs), or module(**inputs) for a dict, runs in training mode."
        ) from error
    step.notes.append(
        "The module needs the values of its tensors, so one real step was run, on a copy of it. "
        "Other inputs may take another path through it and need more or less memory."
    )
    return step


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"


@contextmanager
def _silenced(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


@contextmanager
def _stand_in(call: Call, replace: Convert) -> Iterator[Call]:
    """A copy of the module in training mode, and of its arguments, with what `replace` makes of each tensor."""

    def replaced(tensor: torch.Tensor) -> torch.Tensor:
        made = replace(tensor)
        made = torch.nn.Parameter(made, False) if isinstance(tensor, torch.nn.Parameter) else made
        return made.requires_grad_(tensor.requires_grad)

    with random_state_kept(lambda: True), torch.inference_mode(False), redirected(call, [Copier(replaced)]) as copies:
        if not copies[0].training:
            copies[0].train()
        yield copies
