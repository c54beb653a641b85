"""What a reference computed, step by step, as plain data."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy the names bfloat16 and float8_*)
import numpy as np

ESCAPE = "item"  # the op of a step at which a tensor's value became a Python value, its argument "value"


class SourceLine(str):
    """Reads "model.py:41", and also knows the whole path. That is not stored in a recording."""

    file: str
    line: int


@dataclass(frozen=True)
class Ref:
    """A tensor among a step's arguments: the result of an earlier step."""

    index: int


@dataclass(frozen=True)
class Size:
    """A number that follows the input: the product of these axes of earlier steps, divided and shifted."""

    axes: tuple[tuple[int, int], ...]
    divisor: int = 1
    shift: int = 0


@dataclass(frozen=True, eq=False)
class Forcing:
    """Gives a module other Python values than its tensors hold: the n-th that it asks for, such as by an `if`."""

    values: Mapping[int, Any] = field(default_factory=dict)
    until: np.ndarray | None = None  # the run raises `Reached` as soon as it computes this tensor


class Reached(BaseException):
    """No `Exception`, so that the module's own handlers let it pass."""


@dataclass(frozen=True, eq=False)
class Step:
    """One tensor of the reference, and the call that made it."""

    index: int
    op: str  # "convolution" from PyTorch, "Conv" from ONNX; or "input", "weight", "written" (changed through a view)
    arguments: Mapping[str, Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements, as the tensor really lay in memory
    dtype: str
    buffer: str | None  # None where the values could not be kept
    offset: int | None  # in elements, into a buffer of bytes that views share; None where the buffer is the array
    varies: bool  # whether it depends on the values of an input
    name: str = ""
    module: str | None = None
    source: str | None = None

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def reads(self) -> tuple[int, ...]:
        return tuple(ref.index for value in self.arguments.values() for ref in _refs(value))


def _refs(value: Any) -> Iterator[Ref]:
    if isinstance(value, Ref):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _refs(item)


@dataclass(frozen=True, eq=False)
class Run:
    """One run of a reference. Where only its outputs are known, there are no steps."""

    outputs: Mapping[str, np.ndarray]  # by path: "0", "logits", "extra.label"
    steps: tuple[Step, ...] = ()
    buffers: Mapping[str, np.ndarray] = field(default_factory=dict)
    training: tuple[str, ...] = ()  # modules that dropped values or used the batch's statistics
    random: tuple[str, ...] = ()  # where other random numbers were drawn
    escapes: tuple[str, ...] = ()  # where a value that depends on an input became a Python number

    @cached_property
    def readers(self) -> Mapping[int, list[Step]]:
        """The steps that read each step."""
        readers: dict[int, list[Step]] = {}
        for step in self.steps:
            for index in dict.fromkeys(step.reads):
                readers.setdefault(index, []).append(step)
        return readers

    @property
    def read_inputs(self) -> set[str]:
        return {step.name for step in self.steps if step.op == "input" and step.index in self.readers}

    def value(self, step: Step) -> np.ndarray | None:
        if step.buffer is None or step.buffer not in self.buffers:
            return None
        buffer = self.buffers[step.buffer]
        if step.offset is None:
            return buffer
        dtype = np.dtype(step.dtype)
        if not step.size:
            return np.empty(step.shape, dtype)
        strides = tuple(stride * dtype.itemsize for stride in step.strides)
        return np.ndarray(step.shape, dtype, buffer, step.offset * dtype.itemsize, strides)
