"""The user's samples and metric, with errors that name the sample."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from inspector._core.errors import Cancelled, InspectorError
from inspector._core.nesting import is_array, leaves, mapped
from inspector._runtime.arrays import to_array
from inspector._torch.loading import is_tensor

Metric = Callable[[list[np.ndarray], Any], float]


@dataclass(frozen=True)
class Case:
    """One sample, with the original's answer to it."""

    index: int
    inputs: Any  # as `oi.compare` takes them
    feeds: Mapping[str, Any]
    label: Any
    expected: Mapping[str, np.ndarray]  # by the model's output names, in its order

    @property
    def rows(self) -> int:
        """The batch size, which is the sample's weight in a mean."""
        shapes = (value.shape for value in self.feeds.values() if isinstance(value, np.ndarray) and value.ndim > 1)
        return max(next(shapes, (1,))[0], 1)


@contextmanager
def blaming(index: int) -> Iterator[None]:
    """Put the sample's number in front of an error."""
    try:
        yield
    except Cancelled:
        raise
    except InspectorError as error:
        raise InspectorError(f"At sample {index}: {error}") from error.__cause__


def count_of(samples: Any) -> int | None:
    """None for a stream, also one whose `__len__` only raises."""
    with suppress(TypeError, NotImplementedError):
        return len(samples) if isinstance(samples, Sized) else None
    return None


def read_samples(samples: Any, input_count: int, *, labelled: bool) -> Iterator[tuple[int, Any, Any]]:
    """Each sample's number, inputs and label. The samples are read once."""
    stream, index = _iterator(samples), 0
    while True:
        try:
            sample = next(stream)
        except StopIteration:
            break
        except Cancelled:
            raise
        except Exception as error:
            raise InspectorError(f"Reading sample {index} failed with {type(error).__name__}: {error}") from error
        with blaming(index):
            inputs, label = _inputs_and_label(sample, input_count, labelled)
        yield index, mapped(inputs, _copy), _copy("", label)
        index += 1
    if not index:
        raise InspectorError("There are no samples. A generator can be read only once: make a new one for each call.")


def _iterator(samples: Any) -> Iterator[Any]:
    if isinstance(samples, Mapping | str | bytes | os.PathLike) or is_array(samples):
        raise InspectorError(
            f"samples is one {type(samples).__name__}. Give a list of samples, each a batch of inputs, "
            "such as [x] or list(x.split(32)). A generator or a DataLoader will also do."
        )
    if hasattr(samples, "get_next"):  # onnxruntime's CalibrationDataReader
        return (sample for sample in iter(samples.get_next, None))
    if not isinstance(samples, Iterable) and not hasattr(samples, "__getitem__"):
        raise InspectorError(f"samples is a {type(samples).__name__}. Give a list, a generator or a DataLoader.")
    return iter(samples)


def _inputs_and_label(sample: Any, input_count: int, labelled: bool) -> tuple[Any, Any]:
    is_sequence = isinstance(sample, tuple | list)
    if sample is None:
        raise InspectorError("It is None. Give the model's inputs, as a dict, a tuple or one array.")
    if labelled:
        if is_sequence and len(sample) == 2 and not (input_count > 1 and is_array(sample[0])):
            return sample[0], sample[1]
        if is_sequence and len(sample) == input_count + 1:  # as a TensorDataset gives them
            return tuple(sample[:-1]), sample[-1]
        raise InspectorError(
            f"It is a {type(sample).__name__}{f' of {len(sample)}' if is_sequence else ''} with no label. "
            "With a metric, each sample is a pair (inputs, label). Without labels, leave the metric out."
        )
    if is_sequence and len(sample) == 2 and isinstance(sample[0], Mapping | tuple | list):
        if any(is_array(leaf) for _, leaf in leaves(sample[0])):
            return sample[0], None  # a label that no metric reads
    if is_sequence and len(sample) == input_count + 1 and is_array(sample[0]):
        return tuple(sample[:-1]), None
    return sample, None


def _copy(_: str, leaf: Any) -> Any:
    """A loader may fill the same buffer again."""
    return leaf.detach().clone() if is_tensor(leaf) else leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def scored(metric: Metric, outputs: Mapping[str, np.ndarray], label: Any, side: str) -> float:
    """The metric's value for one side's outputs. It gets copies, so it may change them."""

    def call(label: Any) -> Any:
        return metric([value.copy() for value in outputs.values()], label)

    try:
        try:
            value = call(label)
        except (TypeError, RuntimeError):
            if not any(is_tensor(leaf) for _, leaf in leaves(label)):
                raise
            # A DataLoader makes tensors of labels, and those do not mix with arrays.
            value = call(mapped(label, lambda _, leaf: to_array(leaf) if is_tensor(leaf) else leaf))
    except Cancelled:
        raise
    except Exception as error:
        raise InspectorError(
            f"The metric failed on {side} outputs with {type(error).__name__}: {error}\n"
            "It is called as metric(outputs, label), where outputs is a list of arrays."
        ) from error
    try:
        number = float(to_array(value).astype(np.float64, casting="same_kind").item())
    except (InspectorError, TypeError, ValueError):
        got = f"an array of shape {tuple(value.shape)}" if is_array(value) else f"{value!r:.60}"
        raise InspectorError(f"The metric returned {got}. Return one number for the batch, such as a mean.") from None
    if not math.isfinite(number):
        raise InspectorError(f"The metric returned {number} for {side} outputs. Return a finite number.")
    return number
