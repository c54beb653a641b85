"""Running a PyTorch module or function once, and handing out what it computed."""

from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from inspector._core.errors import InspectorError
from inspector._core.nesting import leaves, mapped
from inspector._core.steps import Forcing, Run
from inspector._torch.arrays import Weights, from_numpy, to_numpy
from inspector._torch.recorder import Recorder, Widening
from inspector._torch.snapshot import Snapshot, private_copy
from inspector._torch.state import undisturbed

Arguments = Mapping[str, Any]  # by position ("0", "1") and then by keyword


def unwrapped(reference: Any) -> Callable[..., Any]:
    """The plain module behind an exported or a compiled one."""
    if isinstance(reference, torch.export.ExportedProgram):
        return reference.module()
    return getattr(reference, "_orig_mod", reference)


def run_module(
    function: Callable[..., Any] | Snapshot,
    arguments: Arguments,
    store: MutableMapping[str, np.ndarray] | None,
    *,
    training: bool | None = None,
    wide: bool = False,
    forced: Forcing | None = None,
) -> Run:
    """Call a copy of it on copies of the arguments. `training` runs it in that mode, and `wide` in float64.

    Runs of one `Snapshot` all start from the same state, whatever the user has done to the module since.
    """
    snapshot = function if isinstance(function, Snapshot) else Snapshot(function)
    weights = snapshot.parameters()
    floats = {weight.dtype for weight in weights if weight.is_floating_point()}
    device = weights[0].device if weights else None
    if device is not None and device.type == "meta":
        raise InspectorError("The module is on the meta device, so it has no values. Load its weights first.")
    try:
        return _run(
            snapshot, arguments, store, device, torch.float64 if wide else None, training, wide, forced or Forcing()
        )
    except RuntimeError:
        given = {str(getattr(leaf, "dtype", "")).removeprefix("torch.") for _, leaf in leaves(arguments)}
        wanted = {str(dtype).removeprefix("torch.") for dtype in floats}
        if wide or len(floats) != 1 or not {name for name in given if "float" in name} - wanted:
            raise
    # A module in half precision, or float64 from numpy.
    return _run(snapshot, arguments, store, device, floats.pop(), training, wide, forced or Forcing())


def _run(
    snapshot: Snapshot,
    arguments: Arguments,
    store: MutableMapping[str, np.ndarray] | None,
    device: torch.device | None,
    floats: torch.dtype | None,
    training: bool | None,
    wide: bool,
    forced: Forcing,
) -> Run:
    with undisturbed() as modules, snapshot.stand_in(wide=wide) as function:
        modules.meet_owner(function)
        recorder = Recorder(modules, store, Weights(snapshot.check), forced)

        def private(path: str, leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor | np.ndarray):
                return private_copy(leaf)
            tensor = from_numpy(leaf) if isinstance(leaf, np.ndarray) else leaf.detach().clone()
            tensor = tensor.to(device=device, dtype=floats if tensor.is_floating_point() else None)
            recorder.note_input(path, tensor)
            return tensor

        given = mapped(arguments, private)
        positional = [given.pop(key) for key in list(given) if key.isdigit()]
        with Widening() if wide else nullcontext(), recorder:
            if training is not None:
                modules.set_mode(training)
            result = function(*positional, **given)
        outputs = {path: _array(recorder.writes.current(leaf)) for path, leaf in leaves(result) if _is_value(leaf)}
    buffers: Any = ChainMap(store if store is not None else {}, recorder.weights)  # type: ignore[arg-type]
    return Run(outputs, (*recorder.steps,), buffers, (*recorder.training,), (*recorder.random,), (*recorder.escapes,))


def _is_value(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor | np.ndarray | np.generic | int | float)


def _array(leaf: Any) -> np.ndarray:
    if not isinstance(leaf, torch.Tensor):
        return np.array(leaf)
    return to_numpy(torch.view_as_real(leaf.resolve_conj()) if leaf.is_complex() else leaf)  # as exporters do
