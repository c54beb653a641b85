"""`oi.sweep`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

from inspector._compare.compare import setup_for
from inspector._compare.diagnose.frozen import dynamic_axes, sizes_of
from inspector._compare.measure.evidence import Evidence
from inspector._compare.measure.tolerance import Tolerance
from inspector._compare.references.kinds import ReferenceFailed
from inspector._compare.result import Comparison
from inspector._core import display
from inspector._core.errors import InspectorError, unknown
from inspector._core.findings import Finding
from inspector._core.nesting import is_array
from inspector._core.plain import plain
from inspector._core.progress import report
from inspector._files.frames import frame
from inspector._graph.types import shape_text
from inspector._model.loading import ModelLike, load
from inspector._model.model import Model
from inspector._runtime.inputs import prepare_inputs
from inspector._runtime.memory import Memory
from inspector._runtime.options import Runtime

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("sample", "verdict", "max_error", "relative_error", "top1_agreement", "shapes", "seed")
_VERDICTS = ("skipped", "match", "mismatch", "nonfinite", "error")


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    worst: Comparison
    _rows: tuple[tuple[Any, ...], ...]
    _notes: tuple[Finding, ...]

    @property
    def model(self) -> Model:
        return self.worst.model

    @property
    def verdict(self) -> str:
        """That of the worst sample."""
        return self.worst.verdict

    @property
    def findings(self) -> tuple[Finding, ...]:
        return (*self.worst.findings, *self._notes)

    @property
    def summary(self) -> str:
        verdicts = [row[1] for row in self._rows]
        counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in _VERDICTS if verdict in verdicts)
        feeds = self.worst._evidence.sample.feeds
        shapes = ", ".join(f"{name!r} {shape_text(getattr(value, 'shape', None))}" for name, value in feeds.items())
        return f"Samples: {counts}. The worst has {shapes}.\n{self.worst.summary}"

    def to_frame(self) -> pd.DataFrame:
        """One row per sample."""
        return frame(self._rows, _COLUMNS)

    def to_dict(self) -> dict[str, Any]:
        """In JSON's types."""
        samples = [dict(zip(_COLUMNS, row)) for row in self._rows]
        return plain({"verdict": self.verdict, "samples": samples, "worst": self.worst, "findings": self.findings})

    def __repr__(self) -> str:
        return f"{self.verdict}: {self.summary}"

    def _repr_html_(self) -> str:
        return display.html(self)


def sweep(
    model: ModelLike,
    reference: Any,
    samples: Iterable[Any] | None = None,
    *,
    seeds: int | Iterable[int] | None = None,
    dims: Mapping[str, int | Iterable[int]] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    outputs: Mapping[str, Any] | None = None,
    runtime: Runtime | None = None,
    memory: Memory = None,
) -> Sweep:
    """Compare on many inputs, and diagnose the worst. Without samples, inputs are made up by seed and by size."""
    model, tolerance = load(model), Tolerance(rtol, atol)
    setup = setup_for(reference, runtime, None, memory, outputs)
    if not setup.reference.runnable:
        raise InspectorError("A sweep runs the reference on each sample, so it needs a module, a function or a model.")
    if samples is not None and (seeds is not None or dims is not None):
        raise InspectorError("Give either samples, or seeds and dims to make them up.")
    if samples is not None and (
        is_array(samples) or isinstance(samples, Mapping | str) or not isinstance(samples, Iterable)
    ):
        raise InspectorError(
            "samples must be an iterable of inputs, such as a list or a DataLoader. For one, use oi.compare."
        )
    cases = _made_up(model, seeds, dims or {}) if samples is None else ((None, _unlabelled(model, s)) for s in samples)
    rows: list[tuple[Any, ...]] = []
    worst, refusal = None, None
    for number, (seed, inputs) in enumerate(cases):
        report("Comparing samples", number)
        sample = setup.reference.sample(model, inputs)
        shapes = {name: getattr(value, "shape", None) for name, value in sample.feeds.items()}
        try:
            comparison = Comparison(Evidence.measure(model, setup, sample, deep=False), tolerance)
        except ReferenceFailed as error:
            if samples is not None:
                raise InspectorError(f"Sample {number}: {error}") from error
            rows.append((number, "skipped", None, None, None, shapes, seed))
            refusal = refusal or error
            continue
        reports = comparison._reports.values()
        errors = [max((getattr(r, key) or 0.0) for r in reports) for key in ("max_error", "relative_error")]
        agreement = min((r.top1_agreement for r in reports if r.top1_agreement is not None), default=None)
        rows.append((number, comparison.verdict, *errors, agreement, shapes, seed))
        badness = _VERDICTS.index(comparison.verdict), errors[1]
        if worst is None or badness > worst[0]:
            worst = badness, comparison._evidence
    if worst is None:
        raise refusal or InspectorError("There were no samples. An iterator can be used only once.")
    notes = [Finding("skipped_samples", "info", None, f"Some made-up sizes were skipped. {refusal}")] if refusal else []
    return Sweep(Comparison(worst[1].deepened(), tolerance), tuple(rows), tuple(notes))


def _unlabelled(model: Model, sample: Any) -> Any:
    """A DataLoader gives the labels too."""
    if isinstance(sample, Mapping) and set(model.inputs) <= set(sample):
        return {name: sample[name] for name in model.inputs}
    if isinstance(sample, list | tuple) and sample and is_array(sample[0]):
        extra = len(sample) > len(model.inputs) and (isinstance(sample, list) or all(map(is_array, sample)))
        return tuple(sample[: len(model.inputs)] if extra else sample)
    return sample


def _made_up(
    model: Model, seeds: int | Iterable[int] | None, dims: Mapping[str, int | Iterable[int]]
) -> Iterator[tuple[int, Any]]:
    axes = dynamic_axes(model)
    for symbol in dims.keys() - axes.keys():
        raise unknown("dynamic axis", symbol, axes)
    chosen = {symbol: list(sizes) if isinstance(sizes, Iterable) else [sizes] for symbol, sizes in dims.items()}
    options = [dict(zip(chosen, sizes)) for sizes in product(*chosen.values())]
    if not dims:  # each axis on its own: smaller, odd and larger
        usual = sizes_of(axes, prepare_inputs(model, None).feeds) if axes else {}
        for symbol, size in usual.items():
            sizes = {1, 2, 3} if axes[symbol][0][1] == 0 else {max(size // 2, 1), size + 1, 2 * size}
            options += [{symbol: other} for other in sorted(sizes - {size})]
    numbers = list(seeds) if isinstance(seeds, Iterable) else range((1 if axes else 3) if seeds is None else seeds)
    for sizes_given, seed in product(options, numbers):
        yield seed, prepare_inputs(model, None, seed=seed, dims=sizes_given)
