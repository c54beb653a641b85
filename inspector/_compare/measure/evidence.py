"""What was measured of a model and a reference on one set of inputs. It can be judged under any tolerance."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from inspector._compare.align.fingerprints import Twins
from inspector._compare.align.pairing import Pairing
from inspector._compare.align.quantization import QUANTIZED_OPS, lossy_quantizers
from inspector._compare.measure.capture import Capture, uses_float16
from inspector._compare.measure.distance import is_numeric
from inspector._compare.measure.matching import grouped, paired_outputs
from inspector._compare.measure.outputs import OutputReport, as_array, judge
from inspector._compare.measure.tolerance import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, QUANTIZED, Precision, Tolerance
from inspector._compare.references.kinds import FunctionReference, ModelReference, Reference, ReferenceFailed
from inspector._compare.references.sample import Sample, without_unread
from inspector._core.errors import Cancelled, InspectorError
from inspector._core.steps import Run
from inspector._graph.types import dtype_name
from inspector._model.model import Model
from inspector._runtime.execute import Execution, execute
from inspector._runtime.memory import Memory, budget_for
from inspector._runtime.options import Runtime, resolved
from inspector._runtime.store import ValueStore

Reports = dict[str, OutputReport]
_NOISE_MARGIN = 8  # onnxruntime's rounding is of the size of PyTorch's, but the worst element of each is chance


@dataclass(frozen=True)
class Setup:
    reference: Reference
    runtime: Runtime | None
    memory: Memory
    outputs: Mapping[str, Any] | None

    def store(self) -> ValueStore:
        """For one side's values. The two sides share the budget."""
        budget = budget_for(self.memory).store
        return ValueStore(None if budget is None else budget // 2)


class Evidence:
    """Without `deep`, only outputs are kept: that is enough for a verdict, and for most experiments."""

    def __init__(
        self, model: Model, setup: Setup, sample: Sample, twins: Twins, *, deep: bool, earlier: Capture | None = None
    ) -> None:
        self.model, self.setup, self.sample, self.twins, self.run = model, setup, sample, twins, twins.run
        self.reference = setup.reference
        self._earlier, self._deep = earlier, deep and not sample.refused
        self._judgements: dict[tuple[int, Tolerance], tuple[Execution, Reports]] = {}

    @classmethod
    def measure(cls, model: Model, setup: Setup, sample: Sample, *, deep: bool) -> "Evidence":
        try:
            run = setup.reference.run(sample, setup.store() if deep else None)
        except ReferenceFailed as error:
            if sample.refused:
                raise ReferenceFailed(f"{sample.refused}\n{error}") from error
            raise
        twins = Twins(run)
        read = {step.name for step in run.steps if step.op == "input" and step.index in twins.readers}
        return cls(model, setup, without_unread(model, sample, read), twins, deep=deep)

    def on(self, model: Model) -> "Evidence":
        """For an edited model. The reference's run and the values before the edit are used again."""
        earlier = self.__dict__.get("capture")
        return Evidence(model, self.setup, self.sample.for_model(model), self.twins, deep=True, earlier=earlier)

    def complete(self) -> "Evidence":
        """Make the optimised run now, so that judging under another tolerance needs none."""
        self.deployed  # noqa: B018
        return self

    def deepened(self) -> "Evidence":
        """The same again, with all values kept."""
        return Evidence.measure(self.model, self.setup, self.sample, deep=True)

    def with_feeds(self, feeds: Mapping[str, np.ndarray]) -> "Evidence":
        """The model on other inputs, against the same run of the reference."""
        return Evidence(self.model, self.setup, replace(self.sample, feeds=feeds, refused=None), self.twins, deep=False)

    def probe(self, feeds: Mapping[str, np.ndarray], *, deep: bool = False) -> "Evidence | None":
        """Both sides on other inputs. None where the reference does not take them."""
        try:
            return Evidence.measure(self.model, self.setup, self.sample.with_feeds(feeds), deep=deep)
        except Cancelled:
            raise
        except InspectorError:
            return None

    def outputs_with(self, runtime: Runtime) -> Execution:
        document, feeds = self.model._document, self.sample.feeds
        return execute(document, feeds, keep=self.model.outputs, runtime=runtime, memory=self.setup.memory)

    @cached_property
    def capture(self) -> Capture:
        setup, earlier, self._earlier = self.setup, self._earlier, None
        return Capture(self.model, self.sample.feeds, setup.runtime, setup.memory, setup.store(), earlier)

    @cached_property
    def written(self) -> Execution:
        """The run with the optimiser off."""
        if self.sample.refused:
            return Execution({})
        # The capture rounds float16 after each node and unfolds bodies, so there it is not what users would get.
        if self._deep and self.capture.is_plain and not uses_float16(self.model):
            if all(name in self.capture.values for name in self.model.outputs) or self.capture.failure:
                return self.capture.execution
        return self.outputs_with(replace(resolved(self.setup.runtime), optimize=False))

    @cached_property
    def deployed(self) -> Execution | None:
        """The run with the optimiser on, unless the user turned it off."""
        runtime = resolved(self.setup.runtime, optimize=True)
        return self.outputs_with(runtime) if runtime.optimize and self.runs else None

    @property
    def runs(self) -> bool:
        return not (self.sample.refused or self.written.failure)

    def arrays(self, execution: Execution) -> dict[str, np.ndarray]:
        return {name: as_array(execution.values[name]) for name in self.model.outputs if name in execution.values}

    @property
    def rejection(self) -> str | None:
        """Why onnxruntime calls the file invalid, though its nodes run. A version that it lacks is not that."""
        execution = self.deployed or self.written
        invalid = re.search("Type Error|InferenceError|invalid model|INVALID_GRAPH", execution.refusal or "")
        return execution.refusal if invalid and not execution.fallback_nodes else None

    @cached_property
    def theirs(self) -> Mapping[str, np.ndarray]:
        """The reference's outputs, with as many joined as each sequence of the model has items."""
        values = (self.written.values.get(name) for name in self.model.outputs)
        return grouped(self.run.outputs, [len(value) if isinstance(value, list) else None for value in values])

    @cached_property
    def pairs(self) -> dict[str, str]:
        return paired_outputs(self.model.outputs, self.arrays(self.written), self.theirs, self.setup.outputs)

    @cached_property
    def expected(self) -> dict[str, np.ndarray]:
        return {name: self.theirs[path] for name, path in self.pairs.items()}

    @cached_property
    def precision(self) -> Precision:
        """That of the narrowest type on either side."""
        models = [self.model, *filter(None, [getattr(self.reference, "model", None)])]
        nodes = [node for model in models for node in model._document.nodes.values()]
        counts = [Counter(n.op for n in m._document.nodes.values() if n.op in QUANTIZED_OPS) for m in models]
        # Two models that are quantised alike round alike, so the one is held to the other's floats.
        alike = len(counts) == 2 and counts[0] == counts[1]
        if not alike and (any(counts) or any("quantize" in step.op for step in self.run.steps)):
            return QUANTIZED
        types = {node.attributes.get("to") for node in nodes if node.op == "Cast"}
        for graph in (graph for model in models for graph in model._document.graphs()):
            types |= {tensor.data_type for tensor in graph.initializers.values()}
            types |= {value.type.tensor_type.elem_type for value in graph.inputs}
        names = {dtype_name(kind) for kind in types if isinstance(kind, int)}
        names |= {step.dtype for step in self.run.steps} | {value.dtype.name for value in self.run.outputs.values()}
        return next((p for p in (BFLOAT16, FLOAT16, FLOAT32) if p.name in names), FLOAT64)

    @cached_property
    def pairing(self) -> Pairing:
        pairing = Pairing.of(self.capture, self.twins, self.precision)
        reports = self.judged(self.written, Tolerance()).values() if self.precision is FLOAT32 else ()
        if any(
            r.failed and (r.relative_error or 0) > 10 * FLOAT32.floor and pairing.confirmed(r.output) for r in reports
        ):
            # Each small step passed for noise, but their sum is a fault. So look again, with less room to grow.
            return Pairing.of(self.capture, self.twins, replace(FLOAT32, ceiling=2 * FLOAT32.floor))
        return pairing

    @cached_property
    def own_rounding(self) -> dict[str, float]:
        """For each output, how far PyTorch is from itself in float64. Empty where that cannot be run."""
        if not isinstance(self.reference, FunctionReference) or self.run.training or self.run.random:
            return {}
        try:
            wide = self.reference.run(self.sample, None, wide=True).outputs
        except Cancelled:
            raise
        except Exception:  # many modules cannot be copied, or insist on float32
            return {}
        reports = self._judged({name: wide[path] for name, path in self.pairs.items() if path in wide}, Tolerance())
        return {name: r.max_error for name, r in reports.items() if r.max_error and math.isfinite(r.max_error)}

    def _judged(
        self, values: Mapping[str, np.ndarray], tolerance: Tolerance, noise: Mapping[str, float] | None = None
    ) -> Reports:
        precision = self.precision
        if precision is QUANTIZED and self._deep and not tolerance.given and lossy_quantizers(self.pairing):
            precision = FLOAT16  # 8 bits excuse their rounding, not a scale that is plainly wrong
        return {
            name: judge(
                name, values.get(name), self.expected.get(name), tolerance, precision, (noise or {}).get(name, 0)
            )
            for name in self.model.outputs
        }

    def judged(self, execution: Execution, tolerance: Tolerance) -> Reports:
        key = id(execution), tolerance
        if key not in self._judgements:  # the execution is kept too, so that its id stays its own
            self._judgements[key] = execution, self._allowing_for_rounding(execution, tolerance)
        return self._judgements[key][1]

    def _allowing_for_rounding(self, execution: Execution, tolerance: Tolerance) -> Reports:
        """Where the default tolerance is missed narrowly, it grows to what rounding does to PyTorch itself."""
        values = self.arrays(execution)
        reports = self._judged(values, tolerance)
        failed = [report for report in reports.values() if report.failed]
        # An output that should be 0 is all rounding, so there a small absolute error counts as narrow too.
        narrowly = all(
            r.status == "mismatch"
            and r.max_error
            and min(r.relative_error or 0, 30 * r.max_error) < self.precision.ceiling
            for r in failed
        )
        if failed and narrowly and not tolerance.given and self.own_rounding:
            floats = {name for name, value in values.items() if is_numeric(value) and value.dtype.kind not in "biu"}
            noise = {name: _NOISE_MARGIN * error for name, error in self.own_rounding.items() if name in floats}
            return self._judged(values, tolerance, noise)
        return reports

    def judged_as_deployed(self, deployed: Execution, tolerance: Tolerance) -> Reports:
        """The optimiser rounds a reference model otherwise too, so a narrow miss is judged against that, optimised."""
        reports, reference = self.judged(deployed, tolerance), self.reference
        errors = [report.relative_error for report in reports.values() if report.failed]
        if not errors or not isinstance(reference, ModelReference) or tolerance.given:
            return reports
        quantized = any(node.op in QUANTIZED_OPS for node in reference.model._document.nodes.values())
        if not all(
            error is not None and error < (QUANTIZED if quantized else self.precision).relative for error in errors
        ):
            return reports
        again = self._against_optimized.judged(deployed, tolerance)
        return reports if any(report.failed for report in again.values()) else again

    @cached_property
    def _against_optimized(self) -> "Evidence":
        reference: Any = self.reference
        optimized = ModelReference(reference.model, replace(reference.runtime, optimize=True), reference.memory)
        return self.against(optimized.run(self.sample, None))

    def passes(self, tolerance: Tolerance, execution: Execution | None = None) -> bool:
        if execution is None and not self.runs:
            return False
        execution = execution or self.written
        return not execution.failure and not any(r.failed for r in self.judged(execution, tolerance).values())

    def against(self, run: Run) -> "Evidence":
        """The same run of the model, against another run of the reference."""
        other = Evidence(self.model, self.setup, self.sample, Twins(run), deep=False)
        other.__dict__["written"] = self.written
        return other
