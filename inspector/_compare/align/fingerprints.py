"""Finding the reference's tensor that holds the same values as one of the model's."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from inspector._compare.measure.distance import is_masked, is_numeric, relative_error, sample, sample_errors
from inspector._core.steps import Run, Step

Print = tuple[int, bytes]  # size and sample: the same for a tensor and for every view or copy of it

_MOST_NEARBY = 64


@dataclass(frozen=True)
class Pair:
    step: Step
    error: float  # relative L2; from the sample alone unless it is `confirmed`
    confirmed: bool


class Twins:
    """An index of one run of the reference."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._prints: dict[int, Print] = {}
        self._alike: dict[Print, list[Step]] = {}
        self._groups: dict[tuple[int, bool], tuple[list[Print], np.ndarray]] = {}
        self._by_size: dict[tuple[int, bool], list[Step]] = {}
        for step in run.steps:
            if step.size and step.buffer is not None:
                self._by_size.setdefault((step.size, step.varies), []).append(step)

    @cached_property
    def readers(self) -> dict[int, list[Step]]:
        readers: dict[int, list[Step]] = {}
        for step in self.run.steps:
            for index in dict.fromkeys(step.reads):
                readers.setdefault(index, []).append(step)
        return readers

    def _group(self, size: int, varies: bool) -> tuple[list[Print], np.ndarray]:
        if (size, varies) not in self._groups:
            samples: dict[Print, np.ndarray] = {}
            for step in self._by_size.get((size, varies), ()):
                value = self.run.value(step)
                if value is not None and is_numeric(value):
                    values = sample(value)
                    self._prints[step.index] = key = (size, values.tobytes())
                    self._alike.setdefault(key, []).append(step)
                    samples[key] = values
            self._groups[size, varies] = list(samples), np.array(list(samples.values()))
        return self._groups[size, varies]

    def print_of(self, step: Step) -> Print:
        self._group(step.size, step.varies)
        return self._prints.get(step.index) or (-1, str(step.index).encode())

    def alike(self, step: Step) -> list[Step]:
        """The step, and those that hold its values in the same order."""
        return self._alike.get(self.print_of(step)) or [step]

    def shaped(self, step: Step, shape: tuple[int, ...]) -> Step:
        """The first step with these values that has this shape too, if there is one."""
        return step if step.shape == shape else next((s for s in self.alike(step) if s.shape == shape), step)

    def closest(self, value: np.ndarray, allowed: float, *, varies: bool, after: int = -1) -> Pair | None:
        """A twin within the allowed error; or else the likeliest one among the steps past `after`."""
        values = sample(value)
        ranked: list[tuple[float, Print]] = []
        for kind in (True,) if varies else (False, True):
            prints, samples = self._group(value.size, kind)
            rows = np.arange(len(prints))
            if len(prints) > 256:  # a long recurrence: shortlist by a few values first
                columns = slice(None, None, max(1, len(values) // 12))
                rows = np.argsort(sample_errors(values[columns], samples[:, columns]), kind="stable")[:64]
            if len(rows):
                errors = sample_errors(values, samples[rows])
                ranked += [(float(errors[row]), prints[rows[row]]) for row in np.argsort(errors, kind="stable")[:6]]
        ranked.sort(key=lambda item: item[0])
        likeliest = None
        for error, key in ranked:
            steps = sorted(self._alike[key], key=lambda step: (step.index <= after, step.shape != value.shape))
            if error <= 4 * allowed:
                # A sample can miss a change to a few elements, so steps with one sample may still differ.
                for step in list({step.buffer: step for step in reversed(steps)}.values())[::-1][:4]:
                    if (error := self.error(value, step, masked=is_masked(values))) <= allowed:
                        return Pair(step, error, True)
            if likeliest is None and steps[0].index > after:
                likeliest = Pair(steps[0], error, False)
        return likeliest

    def error(self, value: np.ndarray, step: Step, *, masked: bool | None = None) -> float:
        expected = self.run.value(step)
        if expected is None or expected.size != value.size or not is_numeric(expected):
            return np.inf
        return relative_error(value, expected, masked=is_masked(sample(value)) if masked is None else masked)

    def following(self, starts: Iterable[Step], claimed: set[Print], reach: int) -> list[Step]:
        """What the reference computes next from these steps and the model has no twin of, nearest first."""
        pending = deque((twin, 0) for step in starts for twin in self.alike(step))
        seen, found = {step.index for step, _ in pending}, list[Step]()
        while pending and len(found) < _MOST_NEARBY:
            step, distance = pending.popleft()
            for reader in self.readers.get(step.index, ()):
                if reader.index not in seen and self.print_of(reader) not in claimed:
                    seen.add(reader.index)
                    found.append(reader)
                    moved = reader.buffer == step.buffer or self.print_of(reader) == self.print_of(step)
                    if moved or distance + 1 < reach:
                        pending.append((reader, distance + (not moved)))
        return found

    def constants_of(self, steps: Iterable[Step]) -> Iterator[Step]:
        """The input-independent steps that these read, directly first."""
        pending, seen = deque(steps), set[int]()
        while pending and len(seen) < _MOST_NEARBY:
            for index in pending.popleft().reads:
                if index not in seen and not (step := self.run.steps[index]).varies:
                    seen.add(index)
                    pending.append(step)
                    yield step
