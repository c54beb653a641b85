"""Making recorded PyTorch calls again, as a module of their own, and exporting that."""

import contextlib
import io
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import torch

from inspector._core.steps import Ref, Size, Step
from inspector._torch.arrays import from_numpy, to_numpy

_OLDEST_DYNAMO_OPSET, _NEWEST_LEGACY_OPSET = 18, 20
_PLACEMENT = ("device", "layout", "pin_memory", "memory_format")  # an export has no use for these


@dataclass(frozen=True)
class Program:
    steps: Sequence[Step]  # all of the run, by index
    calls: Mapping[int, Mapping[str, Any]]  # those to make, in order, with their arguments
    inputs: Sequence[int]
    constants: Mapping[int, np.ndarray]
    outputs: Sequence[tuple[int, np.dtype, tuple[int | Size, ...] | None]]  # each with its type, and a shape to give it


def _scatter_mean(a: Mapping[str, Any]) -> torch.Tensor:
    own, zeros = a["self"], torch.zeros_like(a["self"])
    total, count = (zeros.scatter_add(a["dim"], a["index"], each) for each in (a["src"], torch.ones_like(a["src"])))
    return (total + own) / (count + 1) if a["include_self"] else torch.where(count > 0, total / count.clamp(min=1), own)


def _log1p(x: torch.Tensor) -> torch.Tensor:
    kept = (1 + x) - 1  # what rounding leaves of x; dividing by it takes that rounding out again
    return torch.where(kept == 0, x, (1 + x).log() * (x / kept))


def _distances(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (first.unsqueeze(-2) - second.unsqueeze(-3)).square().sum(-1).sqrt()


# The dispatcher's private operators in the words that the older exporter knows, and safe forms of calls that ONNX lacks
# and that both exporters spell naively.
_SPELLINGS: dict[str, Callable[[Mapping[str, Any]], Any]] = {
    "view": lambda a: a["self"].reshape(*a["size"]) if "size" in a else NotImplemented,
    "_unsafe_view": lambda a: a["self"].reshape(*a["size"]),
    "expand": lambda a: a["self"].expand(*a["size"]),
    "clone": lambda a: a["self"],
    "detach": lambda a: a["self"],
    "alias": lambda a: a["self"],
    "lift_fresh": lambda a: a["self"],
    "_to_copy": lambda a: a["self"].to(a["dtype"] or a["self"].dtype),
    "copy": lambda a: a["src"].to(a["self"].dtype).expand_as(a["self"]),
    "_softmax": lambda a: a["self"].softmax(a["dim"]),
    "_safe_softmax": lambda a: a["self"].softmax(a["dim"]).masked_fill(a["self"].amax(a["dim"], True) == -math.inf, 0),
    "scatter_reduce": lambda a: _scatter_mean(a) if a["reduce"] == "mean" else NotImplemented,
    "atan2": lambda a: torch.atan2(a["self"], torch.where((a["self"] == 0) & (a["other"] == 0), 1.0, a["other"])),
    "expm1": lambda a: (a["self"] / 2).tanh() * (a["self"].exp() + 1),
    "log1p": lambda a: _log1p(a["self"]),
    "_cdist_forward": lambda a: _distances(a["x1"], a["x2"]) if a["p"] == 2 else NotImplemented,
    "_euclidean_dist": lambda a: _distances(a["x1"], a["x2"]),
    "logaddexp": lambda a: torch.maximum(a["self"], a["other"]) + (1 + (-(a["self"] - a["other"]).abs()).exp()).log(),
    "log_sigmoid_forward": lambda a: (a["self"].clamp(max=0) - (1 + (-a["self"].abs()).exp()).log(),),
}


class Replay(torch.nn.Module):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        for index, value in program.constants.items():
            self.register_buffer(f"constant{index}", from_numpy(value))
        self.operators = {index: _operator(program.steps[index]) for index in program.calls}
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        program, steps = self.program, self.program.steps
        values = {index: getattr(self, f"constant{index}") for index in program.constants}
        values |= {index: value.to(getattr(torch, steps[index].dtype)) for index, value in zip(program.inputs, inputs)}
        for index, arguments in program.calls.items():
            given = {
                name: _resolved(name, value, values) for name, value in arguments.items() if name not in _PLACEMENT
            }
            values[index] = self._written(given, values) if steps[index].op == "written" else self._call(index, given)
        results = ((values[index].to(getattr(torch, dtype.name)), shape) for index, dtype, shape in program.outputs)
        return tuple(
            value if shape is None else value.reshape(_resolved("", shape, values)) for value, shape in results
        )

    def _call(self, index: int, given: dict[str, Any]) -> torch.Tensor:
        step = self.program.steps[index]
        result = _SPELLINGS[step.op](given) if step.op in _SPELLINGS else NotImplemented
        if result is NotImplemented:
            schema = self.operators[index]._schema
            positional = [given.pop(each.name, None) for each in schema.arguments if not each.kwarg_only]
            result = self.operators[index](*positional, **given)
        return result if isinstance(result, torch.Tensor) else result[_result_number(self.program.steps, index)]

    def _written(self, given: dict[str, Any], values: Mapping[int, torch.Tensor]) -> torch.Tensor:
        """A tensor after a write through a view: the same views of its positions say where the new values go."""
        base = given["base"]
        places = torch.arange(base.numel()).reshape(base.shape)
        for index in given["views"]:
            arguments = {name: _resolved(name, value, values) for name, value in self.program.calls[index].items()}
            places = self._call(index, arguments | {"self": places})
        return base.reshape(-1).scatter(0, places.reshape(-1), given["by"].reshape(-1)).reshape(base.shape)


def _result_number(steps: Sequence[Step], index: int) -> int:
    """The results of one call are steps in a row with the same arguments."""
    first = index
    while first and (steps[first - 1].op, steps[first - 1].arguments) == (steps[index].op, steps[index].arguments):
        first -= 1
    return index - first


def _operator(step: Step) -> Any:
    """The overload whose arguments have the recorded names and kinds. A few also take a number for a tensor."""
    packet = getattr(torch.ops.aten, step.op, None) or getattr(torch.ops.aten, f"__{step.op}__", None)
    options: list[tuple[int, int, Any]] = []
    for name in packet.overloads() if packet else ():
        overload = getattr(packet, name)
        kinds = {argument.name: str(argument.type) for argument in overload._schema.arguments}
        if list(kinds) == list(step.arguments) and all(_fits(step.arguments[key], kind) for key, kind in kinds.items()):
            numbers = sum(kind == "Tensor" and not isinstance(step.arguments[key], Ref) for key, kind in kinds.items())
            options.append((numbers, len(options), overload))
    return min(options)[2] if options else None


def _fits(value: Any, kind: str) -> bool:
    if isinstance(value, Ref):
        return kind in ("Tensor", "Optional[Tensor]")
    return ("List" in kind or "Optional" in kind or value is not None) and ("List" in kind) >= isinstance(value, tuple)


def _resolved(name: str, value: Any, values: Mapping[int, torch.Tensor]) -> Any:
    if isinstance(value, Ref):
        return values[value.index]
    if isinstance(value, Size):
        size = math.prod(values[index].shape[axis] for index, axis in value.axes)
        return (size if value.divisor == 1 else size // value.divisor) + value.shift
    if isinstance(value, tuple):
        return [_resolved(name, item, values) for item in value]
    return getattr(torch, value) if name.endswith("dtype") and isinstance(value, str) else value


def replayed(program: Program, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """None where the calls cannot be made again, such as those of a custom operator."""
    try:
        with torch.no_grad():
            return [to_numpy(value) for value in Replay(program)(*map(from_numpy, inputs))]
    except (RuntimeError, TypeError, AttributeError, LookupError, ValueError):
        return None


def exports(
    program: Program, inputs: Sequence[np.ndarray], free_axes: Sequence[Sequence[int]], opset: int
) -> Iterator[onnx.ModelProto]:
    """From each exporter that takes the calls, the quicker first. Inputs and outputs are in order, and named by it."""
    module, example = Replay(program), tuple(map(from_numpy, inputs))
    names: dict[str, Any] = {
        "input_names": [f"input{number}" for number in range(len(inputs))],
        "output_names": [f"output{number}" for number in range(len(program.outputs))],
    }
    for exporter in (_legacy, _dynamo):
        try:
            with _quietly():
                proto = exporter(module, example, free_axes, opset, names)
        except Exception:  # each exporter has errors of its own for a call that it lacks
            continue
        yield proto


def _legacy(module: Replay, example: Any, free_axes: Any, opset: int, names: dict[str, Any]) -> onnx.ModelProto:
    file, axes = io.BytesIO(), {name: list(free) for name, free in zip(names["input_names"], free_axes)}
    version = min(opset, _NEWEST_LEGACY_OPSET)
    torch.onnx.export(module, example, file, dynamo=False, opset_version=version, dynamic_axes=axes, **names)
    return onnx.load_from_string(file.getvalue())


def _dynamo(module: Replay, example: Any, free_axes: Any, opset: int, names: dict[str, Any]) -> onnx.ModelProto:
    shapes = (tuple(dict.fromkeys(free, torch.export.Dim.AUTO) for free in free_axes),) if any(free_axes) else None
    version = max(opset, _OLDEST_DYNAMO_OPSET)
    options = {"dynamo": True, "opset_version": version, "dynamic_shapes": shapes, "verbose": False}
    proto = torch.onnx.export(module, example, **options, **names).model_proto
    return onnx.inliner.inline_local_functions(proto) if proto.functions else proto  # PyTorch 2.5 leaves functions


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporters' warnings are about a module that the user has never seen."""
    before, log = logging.root.manager.disable, torch._C._jit_onnx_log
    logging.disable(logging.CRITICAL)
    torch._C._jit_onnx_log = lambda *_: None  # it writes the whole graph from C++, past sys.stdout
    try:
        with (
            warnings.catch_warnings(),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
        torch._C._jit_onnx_log = log
