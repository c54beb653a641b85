"""Judging an output with less precision by the same graph without its rounding."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from inspector._core.errors import InspectorError
from inspector._core.steps import Run
from inspector._graph.types import is_float
from inspector._numerics.distance import absolute_errors, clamped_masks, is_numeric
from inspector._numerics.loss import Loss, spread_error
from inspector._numerics.noise import ErrorNorms
from inspector._numerics.padding import markers
from inspector._numerics.tolerance import FLOAT16, FLOAT32, Tolerance
from inspector._runtime.options import plain_runtime
from inspector._verdict.evidence import Evidence, Setup
from inspector._verdict.experiments import Experiment
from inspector._verdict.jitter import MeasuredNoise
from inspector._verdict.judging import judged, judged_output, role_of
from inspector._verdict.noise import Noise
from inspector._verdict.outputs import OutputReport, beyond_own_rounding, judge
from inspector._verdict.quantizers import Quantizer, quantizers
from inspector._verdict.references.kinds import ModelReference
from inspector._verdict.unrounded.ranges import clipped_share
from inspector._verdict.unrounded.twin import Twin, outputs_in

_FEW_DRAWS, _HOPELESS = 3, 40  # an error of so many times the noise needs no more draws
_UNCHECKED = 0.05  # of the spread: the limit for a file whose rounding cannot be taken out
# Clipping is no rounding. It is a loss from these shares of the spread: the second where one quantiser clips much.
_CLIPPING, _HEAVY_CLIPPING, _CLIPS_MUCH, _BEYOND_ROUNDING = 0.05, 0.02, 0.05, 2


class RoundingCheck:
    def __init__(self, evidence: Evidence, log: list[Experiment]) -> None:
        self._evidence, self._log = evidence, log
        self._faults: dict[str, float | None] = {}

    def applied(self, report: OutputReport) -> OutputReport:
        """For an output that is accurate enough."""
        evidence, name, share = self._evidence, report.output, report.spread_error or 0
        ours, theirs, precision = (
            evidence.arrays(evidence.written)[name],
            evidence.expected[name],
            evidence.noise.at(name),
        )
        role = replace(role_of(evidence, name), real=None)
        if is_float(theirs.dtype) and not judge(name, ours, theirs, Tolerance(), FLOAT32, role=role).failed:
            return report
        if (fault := self.fault_in(name)) is None:
            is_small = share <= max(_UNCHECKED, 0 if precision.quantized else precision.relative)
            return report if is_small else replace(report, status="mismatch", loss=Loss("unchecked", share))
        if fault:
            return replace(report, status="mismatch", unrounded_error=fault)
        if not precision.quantized or share < _HEAVY_CLIPPING:
            return report
        if loss := self._clipping(name):
            return replace(report, status="mismatch", loss=loss)
        if share > _UNCHECKED and self._has_wrong_scale:
            return judged_output(evidence, name, ours, theirs, Tolerance(), replace(precision, loss=FLOAT16.loss))
        return report

    def fault_in(self, name: str) -> float | None:
        """The output's error without rounding, over its spread. 0 where the graph is right, None where unknown."""
        if name not in self._faults:
            fault = self._swapped.fault_in(self._evidence.pairs[name]) if self._swapped else self._fault(name)
            self._faults[name] = fault
            if fault is not None:
                before = spread_error(self._written[name], np.atleast_1d(self._evidence.expected[name]))
                change = f"take all rounding out of {name!r}"
                self._log.append(
                    Experiment("rounding", None, change, before, fault, "ruled out" if fault else "confirmed")
                )
        return self._faults[name]

    def estimates_weights(self, name: str) -> bool:
        """Whether quantised weights were not found in the reference, so that their rounding is only drawn at random."""
        if self._swapped:
            return self._swapped.estimates_weights(self._evidence.pairs[name])
        return self._evidence.noise.own.quantized and self.twin is not None and self.twin.model.has_own_weights

    def own_error(self, name: str) -> float:
        """How far its rounding of values moves the output, over its spread. Infinite where that is unknown."""
        unrounded = self.twin.outputs[name] if self.twin else None
        if not is_numeric(unrounded) or unrounded.shape != self._written[name].shape:
            return math.inf
        return spread_error(self._written[name], unrounded, role_of(self._evidence, name))

    def finds_padding(self) -> bool:
        """Other runs of this comparison then know of it too."""
        feeds, outputs = self._evidence.sample.feeds, self._evidence.expected.values()
        is_marked = any(True for value in outputs for _ in markers(feeds, value.shape[:2]))
        found = self.twin.padding if is_marked and self.twin else {}
        self._evidence.setup.padding.update(found)
        return bool(found)

    @cached_property
    def quantizers(self) -> list[Quantizer]:
        return quantizers(self._deep.capture, self._deep.run)

    @property
    def _has_wrong_scale(self) -> bool:
        """Few bits excuse their rounding, but not a scale that is plainly wrong."""
        flattens = self.twin is not None and self.twin.model.flattens_a_weight
        return flattens or any(each.has_wrong_scale for each in self.quantizers)

    @cached_property
    def twin(self) -> Twin | None:
        return Twin.of(self._evidence, lambda: self._deep) if self._evidence.runs else None

    @cached_property
    def _deep(self) -> Evidence:
        return self._evidence if self._evidence.deep else self._evidence.deepened()

    @cached_property
    def _written(self) -> Mapping[str, np.ndarray]:
        return outputs_in(self._evidence, self._evidence.written)

    @cached_property
    def _swapped(self) -> "RoundingCheck | None":
        """Where the reference is the model with less precision, the question is put to that."""
        evidence, reference = self._evidence, self._evidence.reference
        if not isinstance(reference, ModelReference):
            return None
        ours, theirs = (Noise(each._document, Run({})).narrowest for each in (evidence.model, reference.model))
        if theirs.relative <= ours.relative:
            return None
        other = ModelReference(evidence.model, plain_runtime(evidence.setup.runtime), evidence.setup.memory)
        setup = Setup(other, reference.runtime, reference.memory, {path: name for name, path in evidence.pairs.items()})
        try:
            sample = other.sample(reference.model, dict(evidence.sample.feeds))
            return RoundingCheck(Evidence.measure(reference.model, setup, sample, deep=True), [])
        except InspectorError:
            return None

    def _fault(self, name: str) -> float | None:
        if (twin := self.twin) is None:
            return None
        noise, ours, theirs = self._evidence.noise, twin.outputs[name], np.atleast_1d(twin.evidence.expected[name])
        if not (is_numeric(ours) and is_numeric(theirs)) or not ours.shape == theirs.shape == self._written[name].shape:
            return None
        if twin.reference_rounds and noise.own.relative < noise.at(name).relative:
            return None  # the file's own rounding says nothing of the reference's

        def as_noise(errors: np.ndarray) -> float | None:
            is_unclear = self.estimates_weights(name) and not self._is_noise(name, errors, theirs, surely=True)
            return None if is_unclear else 0.0

        errors = self._errors_in(name, ours, theirs)
        if self._is_noise(name, errors, theirs) or (self.finds_padding() and self._is_noise(name, errors, theirs)):
            return as_noise(errors)
        report = judged(twin.evidence, twin.evidence.written, Tolerance())[name]
        for allowed in MeasuredNoise(twin.evidence).allowances({name: report}):
            if self._is_noise(name, left := self._errors_in(name, ours, theirs, allowed.get(name, 0.0)), theirs):
                return as_noise(left)
        if not is_float(theirs.dtype):
            return float(np.mean(errors > 0))
        role = replace(role_of(self._evidence, name), scores=None)
        return spread_error(np.where(errors > 0, ours, theirs.astype(ours.dtype)), theirs, role) or math.ulp(0)

    def _errors_in(self, name: str, ours: np.ndarray, theirs: np.ndarray, noise: Any = 0.0) -> np.ndarray:
        """What is beyond float32's tolerance. Where the file itself has the reference's value, it is right."""
        if not is_float(theirs.dtype):
            return ((ours != theirs) & (self._written[name] != theirs)).astype(np.float32)
        wide = theirs.astype(np.float32)
        errors = absolute_errors(beyond_own_rounding(ours.astype(np.float32), wide, theirs.dtype), wide)
        right = (self._written[name] == theirs) | clamped_masks(ours, wide)
        return np.where(right | (errors <= Tolerance().allowed(wide, FLOAT32, noise)), 0, errors)

    def _is_noise(self, name: str, errors: np.ndarray, theirs: np.ndarray, *, surely: bool = False) -> bool:
        """A healthy file needs a draw or two, and a plain fault three."""
        assert self.twin
        role, unrounded = role_of(self._evidence, name), self.twin.outputs[name]
        if not errors.any() or not (error := ErrorNorms(errors, role)).whole:
            return True
        noise = None
        for number, other in enumerate(self.twin.other_roundings(), 1):
            if (value := other.get(name)) is None or value.shape != unrounded.shape:
                continue
            moved = absolute_errors(value.astype(np.float64), unrounded.astype(np.float64))
            if np.isfinite(moved).all():
                noise = ErrorNorms(moved if is_float(theirs.dtype) else moved > 0, role, noise)
                if error.is_within(noise, theirs, role, surely=surely):
                    return True
                if number >= _FEW_DRAWS and not error.whole < _HOPELESS * noise.whole:
                    break
        return False

    def _clipping(self, name: str) -> Loss | None:
        twin = self.twin
        clipped = twin.clipped_outputs.get(name) if twin else None
        if not twin or clipped is None or not is_float(clipped.dtype) or clipped.shape != twin.outputs[name].shape:
            return None
        role = replace(role_of(self._evidence, name), scores=None)
        share = spread_error(clipped, twin.outputs[name], role)
        if share < _HEAVY_CLIPPING or share < _BEYOND_ROUNDING * spread_error(self._written[name], clipped, role):
            return None
        one_clips_much = (clipped_share(self._deep.capture, each) > _CLIPS_MUCH for each in twin.model.ranges)
        return Loss("clipping", share) if share > _CLIPPING or any(one_clips_much) else None
