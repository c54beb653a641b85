"""The result of `oi.compare`."""

from __future__ import annotations

import os
from dataclasses import asdict, astuple, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from inspector._compare.diagnose.diagnosis import diagnose
from inspector._compare.diagnose.explanation import Explanation
from inspector._compare.diagnose.nonfinite import hidden_nans, hidden_overflows
from inspector._compare.layers import COLUMNS, Layers
from inspector._compare.measure.distance import nonfinite_counts
from inspector._compare.measure.evidence import Evidence, Reports
from inspector._compare.measure.outputs import OutputReport, as_array
from inspector._compare.measure.tolerance import BFLOAT16, QUANTIZED, Tolerance
from inspector._compare.reproducer import save_reproducer
from inspector._core import display
from inspector._core.errors import listing, unknown
from inspector._core.findings import Finding, Severity
from inspector._core.plain import plain
from inspector._files.frames import frame
from inspector._graph.types import shape_text
from inspector._model.loading import ModelLike, load
from inspector._model.model import Model

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MOST_SUSPECTS = 10


class Comparison:
    """The verdict is known at once. The experiments for culprit and cause run when those are first asked for."""

    def __init__(self, evidence: Evidence, tolerance: Tolerance) -> None:
        self._evidence, self._tolerance = evidence, tolerance
        self._written = evidence.judged(evidence.written, tolerance)
        self._reports: Reports = self._written
        if not any(report.failed for report in self._written.values()) and evidence.deployed:
            deployed = evidence.judged_as_deployed(evidence.deployed, tolerance)
            # The worse of the two runs, so that the smallest tolerance that is shown passes both.
            self._reports = {name: max(self._written[name], deployed[name], key=_badness) for name in deployed}

    @property
    def model(self) -> Model:
        return self._evidence.model

    @property
    def verdict(self) -> str:
        """ "match", "mismatch", "nonfinite", or "error" where the model does not run on these inputs."""
        statuses = {report.status for report in self._reports.values()}
        if not self._evidence.runs or "missing" in statuses:
            return "error"
        wrong = next((status for status in ("nonfinite", "mismatch") if status in statuses), None)
        return wrong or ("error" if self._evidence.rejection else "match")

    @cached_property
    def _located(self) -> Explanation | None:
        return None if self.verdict == "match" else diagnose(self._evidence, self._tolerance, self._written)

    @cached_property
    def _explanation(self) -> Explanation | None:
        return self._located and self._located.settled()

    @property
    def culprit(self) -> str | None:
        """The node that is to blame. None where all matches, or where no node is."""
        node = self._located and self._located.culprit
        return self._evidence.capture.origin(node) if node else None

    @property
    def suspects(self) -> tuple[str, ...]:
        """Node names, likeliest first."""
        found = self._located
        nodes = filter(None, (found.culprit, *found.suspects)) if found else ()
        return tuple(dict.fromkeys(self._evidence.capture.origin(node) for node in nodes))[:_MOST_SUSPECTS]

    @property
    def cause(self) -> str:
        """What an experiment showed; "none" for a match, and "unknown" where none showed anything."""
        return self._explanation.cause if self._explanation else "none"

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The diagnosis first, if there is one; then what else is worth knowing."""
        if not (found := self._explanation):
            return self._remarks
        severity: Severity = "error" if self.verdict == "error" else "warning"
        remarks = (remark for remark in self._remarks if remark.node is None or remark.node != self.culprit)
        return Finding(found.cause, severity, self.culprit, found.message, found.fix), *remarks

    @cached_property
    def _remarks(self) -> tuple[Finding, ...]:
        evidence, findings = self._evidence, list[Finding]()
        if evidence.runs:
            if self.verdict != "nonfinite":
                capture = evidence.capture
                survive = not capture.in_float16 or evidence.passes(Tolerance(), capture.execution)
                findings += [*hidden_nans(capture), *hidden_overflows(capture, survive)]
            findings += self._unpaired()
        runs = filter(None, [evidence.written, evidence.deployed])
        findings += [
            Finding("runtime_fallback", "warning", None, note) for note in {n: 0 for r in runs for n in r.notes}
        ]
        return (*findings, *evidence.sample.findings)

    def _unpaired(self) -> list[Finding]:
        evidence = self._evidence
        ours = [name for name in self.model.outputs if name not in evidence.pairs]
        theirs = [path for path in evidence.theirs if path not in evidence.pairs.values()]
        if evidence.setup.outputs is not None or not (ours or theirs):
            return []
        sides = [f"the model's {listing(ours, 5)}"] * bool(ours) + [f"the reference's {listing(theirs, 5)}"] * bool(
            theirs
        )
        message = (
            f"Not compared, for want of a partner: {' and '.join(sides)}. Pair outputs with outputs={{name: key}}."
        )
        return [Finding("unpaired_outputs", "warning", None, message)]

    @property
    def _headline(self) -> str:
        title, reports = self._evidence.reference.title, self._reports.values()
        if self.verdict == "error":
            return "The model does not run on these inputs."
        report = max(reports, key=_badness)
        if self.verdict == "match":
            compared = sum(each.status == "match" for each in reports)
            subject = "The output matches" if len(reports) == 1 else f"{compared} of {len(reports)} outputs match"
            refused = self._evidence.deployed and self._evidence.deployed.refusal
            but = " But onnxruntime does not run the file as it is." if refused else ""
            if not self._tolerance.given and self._evidence.precision in (QUANTIZED, BFLOAT16):
                share = max(each.relative_error or 0 for each in reports)
                but += (
                    f" That default is wide, for {self._evidence.precision.name}: the error is {share:.1%} of the size."
                )
            return f"{subject} {title} within {self._tolerance}. The largest error is {report.max_error or 0:.3g}.{but}"
        if report.status == "nonfinite":
            return f"The output {report.output!r} holds NaN or Inf."
        if report.shape != report.reference_shape:
            shapes = f"{shape_text(report.shape)}, but {shape_text(report.reference_shape)} in {title}"
            return f"The output {report.output!r} has the shape {shapes}."
        if nans := nonfinite_counts(self._evidence.expected.get(report.output))[0]:
            return f"The output {report.output!r} has no NaN, but it has {nans:,} in {title}."
        count = f"{report.over_tolerance:,} of {int(np.prod(report.shape or ())):,} values"
        worst = f", by up to {report.max_error:.3g} at {report.worst_index}" if report.max_error else ""
        return f"The output {report.output!r} differs from {title} beyond {self._tolerance} in {count}{worst}."

    @property
    def summary(self) -> str:
        """The verdict and the diagnosis in plain words."""
        return f"{self._headline}\n{self._explanation.message}" if self._explanation else self._headline

    def outputs(self) -> pd.DataFrame:
        """One row per output, with its errors and the smallest tolerances that would pass."""
        return frame(map(astuple, self._reports.values()), [field.name for field in fields(OutputReport)])

    def to_frame(self) -> pd.DataFrame:
        """The same as `outputs`."""
        return self.outputs()

    @cached_property
    def _layers(self) -> Layers:
        return Layers(self._evidence, self._explanation, self._written)

    def layers(self) -> pd.DataFrame:
        """One row per tensor, in run order, beside its twin in the reference. One with no twin is "unpaired"."""
        return frame(self._layers.rows, COLUMNS)

    def values(self, tensor: str) -> tuple[np.ndarray, np.ndarray | None]:
        """The model's values of this tensor, and its twin's if it has one."""
        evidence = self._evidence
        if tensor in self.model.outputs and tensor in evidence.written.values:
            return as_array(evidence.written.values[tensor]), evidence.expected.get(tensor)
        ours = None if evidence.sample.refused else evidence.capture.value(tensor)
        if ours is None:
            raise unknown(
                "value of", tensor, () if evidence.sample.refused else evidence.capture.values, where="in this run"
            )
        pair, ours = self._layers.twin_of(tensor), as_array(ours)
        theirs = evidence.run.value(pair.step) if pair else None
        return ours, None if theirs is None else np.array(theirs).reshape(
            ours.shape if theirs.size == ours.size else theirs.shape
        )

    def with_tolerance(self, *, rtol: float | None = None, atol: float | None = None) -> Comparison:
        """Judge the same runs again. With neither, the default tolerance."""
        return Comparison(self._evidence, Tolerance(rtol, atol))

    def rerun(self, model: ModelLike) -> Comparison:
        """Compare an edited model. The reference's run, and all values before the edit, are used again."""
        return Comparison(self._evidence.on(load(model)).complete(), self._tolerance)

    def _after(self, model: Model) -> Comparison:
        """As `rerun`, but the optimised run waits until the model matches as written."""
        return Comparison(self._evidence.on(model), self._tolerance)

    def assert_close(self) -> None:
        """Raise AssertionError, with the diagnosis, unless the verdict is "match"."""
        if self.verdict != "match":
            raise AssertionError(f"{self.verdict}: {self.summary}")

    def save_reproducer(self, folder: str | os.PathLike[str]) -> Path:
        """Write the smallest part that fails, with its weights, inputs and expected outputs."""
        return save_reproducer(self._evidence, self._explanation, self._written, folder)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each tensor's error against its depth in the graph."""
        return display.plot(self, ax)

    def _overlay(self) -> pd.Series:
        layers = self.layers()
        errors = layers["error"].astype(float).where(layers["status"] != "nonfinite", np.inf)
        series = errors.groupby(layers["node"], sort=False).max().dropna().rename("Error")
        series.attrs = {"combine": "max", "unit": "error"}
        return series

    def to_dict(self) -> dict[str, Any]:
        """In JSON's types."""
        outputs = {name: {k: v for k, v in asdict(r).items() if k != "output"} for name, r in self._reports.items()}
        facts = {
            name: getattr(self, name) for name in ("verdict", "culprit", "suspects", "cause", "summary", "findings")
        }
        return plain({**facts, "rtol": self._tolerance.rtol, "atol": self._tolerance.atol, "outputs": outputs})

    def __repr__(self) -> str:
        cause = f" ({self.cause})" if self._explanation else ""
        others = self.findings[1 if self._explanation else 0 :]
        return "\n".join([f"{self.verdict}{cause}: {self.summary}", *map(str, others)])

    def _repr_html_(self) -> str:
        return display.html(self)


def _badness(report: OutputReport) -> tuple[int, float]:
    order = ("unpaired", "match", "mismatch", "nonfinite", "missing")
    return order.index(report.status), np.inf if report.max_error is None and report.failed else report.max_error or 0.0
