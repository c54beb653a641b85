"""Running the files on each call of a program: on PyTorch's state, and on their own."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from inspector._core.progress import report
from inspector._graph.types import is_float
from inspector._model.model import Model
from inspector._numerics.loss import spread_error
from inspector._numerics.tolerance import FLOAT32
from inspector._runtime.execute import Execution
from inspector._transformers.caches import LENGTH_AXIS, part_at
from inspector._transformers.conventions import is_logits
from inspector._verdict.calls.binding import Binding
from inspector._verdict.calls.outputs import paired_outputs
from inspector._verdict.calls.program import TapedProgram
from inspector._verdict.calls.tape import Arrays, LoadedCall, TapedCall, TapedTensor
from inspector._verdict.ledger import JudgedRun
from inspector._verdict.outputs import OutputReport, as_array, judge


class Logits(NamedTuple):
    """For the next token, a row for each row of the batch."""

    reference: np.ndarray
    model: np.ndarray


@dataclass(frozen=True)
class FileRun:
    """One run of a file for one call."""

    program: TapedProgram
    binding: Binding
    feeds: Arrays
    outputs: Arrays | None  # None where the file did not run
    execution: Execution
    noise: float = 0.0  # a relative error that the file's narrow types explain, and that does not count as wrong

    @classmethod
    def of(cls, program: TapedProgram, binding: Binding, feeds: Arrays) -> "FileRun":
        execution, names = program.run(binding.model, feeds), binding.model.outputs
        outputs = None if execution.failure else {name: as_array(execution.values[name]) for name in names}
        if outputs and binding.buffers:  # their spare rows may hold NaN, and become zeros
            outputs = {name: binding.as_output(name, binding.entries(name, array)) for name, array in outputs.items()}
        return cls(program, binding, feeds, outputs, execution)

    def again(self, *, model: Model | None = None, feeds: Arrays | None = None) -> "FileRun":
        """With an edited file or other inputs, and the outputs paired as before."""
        binding = replace(self.binding, model=model or self.model)
        other = replace(FileRun.of(self.program, binding, self.feeds if feeds is None else feeds), noise=self.noise)
        vars(other)["pairs"] = self.pairs
        return other

    @property
    def model(self) -> Model:
        return self.binding.model

    @property
    def loaded(self) -> LoadedCall:
        return self.binding.loaded

    @cached_property
    def pairs(self) -> dict[str, str]:
        """For each output of the file that has one, the path of its partner among the call's results."""
        return paired_outputs(self.binding, self.outputs, self.program.options.outputs)

    def expected(self, name: str, *, mask_padding: bool = True) -> np.ndarray:
        path = self.pairs[name]
        theirs = self.loaded.outputs[path]
        if self.outputs is None:
            return theirs
        return self.binding.conformed(name, path, self.outputs[name], theirs, mask_padding=mask_padding)

    @cached_property
    def reports(self) -> dict[str, OutputReport]:
        """By the quick test, which allows for float32's rounding only."""
        return {name: self.judged(name, ours) for name, ours in (self.outputs or {}).items() if name in self.pairs}

    def judged(self, name: str, ours: np.ndarray) -> OutputReport:
        path, conventions = self.pairs[name], self.binding.conventions
        theirs = self.binding.conformed(name, path, ours, self.loaded.outputs[path])
        tolerance, new = self.program.options.tolerance, (ours, theirs)
        if conventions.has_cache and ours.shape == theirs.shape and ours.ndim > 2:
            # Most of a cache is copied from the past. Those entries would take time and dilute the error.
            differ = (ours != theirs).any((*range(ours.ndim - 2), ours.ndim - 1))
            if not differ.all():
                new = np.compress(differ, ours, LENGTH_AXIS), np.compress(differ, theirs, LENGTH_AXIS)
        found = judge(name, *new, tolerance, FLOAT32)
        is_noise = error_of(found) < self.noise
        if found.failed and not is_noise and error_of(found) < FLOAT32.relative and new[0] is not ours:
            # One entry says little of a channel's size, and the verdict takes that from all of them.
            is_noise = not judge(name, ours, theirs, tolerance, FLOAT32).failed
        return replace(found, status="match") if is_noise else found

    @property
    def judged_run(self) -> JudgedRun:
        return JudgedRun("in the program", self.reports, ran_as_it_is=self.outputs is not None)

    @property
    def failure(self) -> str:
        return self.execution.failure.message if self.execution.failure else ""

    @property
    def failed(self) -> list[str]:
        return [name for name, each in self.reports.items() if each.failed]

    @cached_property
    def state_inputs(self) -> list[str]:
        paths = self.program.tape.state[self.loaded.call.module][0]
        return [name for name, path in self.binding.paths.items() if path in paths or part_at(path)]

    @cached_property
    def state_outputs(self) -> list[str]:
        paths = self.program.tape.state[self.loaded.call.module][1]
        return [name for name, path in self.pairs.items() if path in paths or part_at(path)]

    @property
    def main_outputs(self) -> list[str]:
        """Those that the program is after: all but the state, unless that is all there is."""
        return [name for name in self.pairs if name not in self.state_outputs] or list(self.pairs)

    @property
    def main_error(self) -> float:
        if self.outputs is None:
            return inf
        return max(error_of(self.judged(name, self.outputs[name])) for name in self.main_outputs)

    @property
    def main_spread_error(self) -> float:
        outputs = self.outputs or {}
        floats = (name for name in self.main_outputs if is_float(outputs[name].dtype) and outputs[name].size > 1)
        return max((spread_error(outputs[name], self.expected(name)) for name in floats), default=0.0)

    @cached_property
    def next_logits(self) -> Logits | None:
        """None for a module that is no language model."""
        name = next((name for name, path in self.pairs.items() if is_logits(name, path)), None)
        if name is None or self.outputs is None or self.binding.conventions.token_ids is None:
            return None
        theirs, ours = self.loaded.outputs[self.pairs[name]], self.outputs[name]
        if theirs.ndim != 3 or not theirs.size or not ours.size or ours.ndim not in (2, 3):
            return None
        theirs, ours = theirs[:, -1], ours[:, -1] if ours.ndim == 3 else ours
        return Logits(theirs.astype(np.float32), ours.astype(np.float32)) if theirs.shape == ours.shape else None

    @property
    def error(self) -> float:
        return max(map(error_of, self.reports.values()), default=inf)


def error_of(found: OutputReport) -> float:
    """The relative error. It is infinite for NaN and for another shape."""
    if found.status == "nonfinite" or found.relative_error is None:
        return inf if found.failed else 0.0
    return found.relative_error


@dataclass(frozen=True)
class BothRuns:
    forced: FileRun  # on PyTorch's state
    own: FileRun | None  # on the file's own; None after a call at which that did not run
    deaths: tuple[str, ...]  # of the worker, in these runs


def follow(program: TapedProgram, disturb: Callable[[np.ndarray], np.ndarray] | None = None) -> Iterator[BothRuns]:
    """Each call that has a file, in order. `disturb` changes the files' own state between calls."""
    tape = program.tape
    own: dict[TapedTensor, np.ndarray] | None = {}
    for loaded in tape.load_all(n for n, call in enumerate(tape.calls) if program.files[call.module]):
        report("Following the calls", loaded.number, len(tape.calls))
        binding, carried = program.bind(loaded), carried_inputs(loaded.call, own or {})
        forced = free = FileRun.of(program, binding, binding.feeds(longer=carried))
        if forced.outputs is not None and not carried.keys().isdisjoint(binding.paths.values()):
            free = forced.again(feeds=binding.feeds(loaded.inputs | carried))
        step = BothRuns(forced, None if own is None else free, tuple(program.deaths))
        program.deaths.clear()
        own = None if own is None or free.outputs is None else carried_on(own, free, disturb)
        yield step


def carried_inputs(call: TapedCall, own: Mapping[TapedTensor, np.ndarray]) -> Arrays:
    """The files' own values for the arguments that the program took from earlier results."""
    arrays = {}
    for path, value in call.inputs.items():
        array = own.get(value.origin)
        if array is not None and (value.rows is None or array.shape[:1] == value.origin.shape[:1]):
            arrays[path] = array if value.rows is None else array[list(value.rows)]
    return arrays


def carried_on(
    own: Mapping[TapedTensor, np.ndarray], file_run: FileRun, disturb: Callable[[np.ndarray], np.ndarray] | None = None
) -> dict[TapedTensor, np.ndarray]:
    """The files' own values that calls after this one will take."""
    loaded, last_reads, values = file_run.loaded, file_run.program.tape.last_reads, dict(own)
    for name, path in file_run.pairs.items():
        array = file_run.binding.entries(name, (file_run.outputs or {})[name])
        if array.size or not loaded.outputs[path].size:
            values[loaded.call.outputs[path]] = disturb(array) if disturb else array
    return {value: array for value, array in values.items() if last_reads.get(value, -1) > loaded.number}


def both_runs_at(program: TapedProgram, number: int) -> BothRuns:
    """With the file's own state, which takes a run of all the calls before."""
    return next(step for step in follow(program) if step.forced.loaded.number == number)


def run_at(program: TapedProgram, number: int) -> FileRun:
    """One call on PyTorch's state."""
    binding = program.bind(program.tape.load(number))
    conventions = binding.conventions
    lengths = (conventions.inputs[path].shape[LENGTH_AXIS] for part, path in conventions.past.items() if part.grows)
    if any(length < conventions.seen for length in lengths):  # the dropped entries come from the file's own state
        return both_runs_at(program, number).forced
    return FileRun.of(program, binding, binding.feeds())
