"""What a reference computed, step by step, as plain data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy the names bfloat16 and float8_*)
import numpy as np


@dataclass(frozen=True)
class Ref:
    """A tensor among a step's arguments: the result of an earlier step."""

    index: int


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
        return int(np.prod(self.shape, dtype=np.int64))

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
