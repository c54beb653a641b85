"""The graph is right, and the optimiser or the provider changes its result."""

from collections.abc import Sequence
from dataclasses import replace

from inspector._compare.diagnose.explanation import Explanation
from inspector._compare.measure.distance import is_numeric, relative_error
from inspector._compare.measure.evidence import Evidence
from inspector._compare.measure.tolerance import Tolerance
from inspector._core.errors import listing
from inspector._core.progress import report
from inspector._graph.graph import Node
from inspector._runtime.execute import execute
from inspector._runtime.options import LEVELS, Runtime, resolved

# onnxruntime has no call that lists its passes, and ignores a name that it does not know.
_PASSES = """
AttentionFusion BiasDropoutFusion BiasGeluFusion BiasSoftmaxFusion CastChainElimination CastElimination
ClipQuantRewrite CommonSubexpressionElimination ConstantFolding ConstantSharing ConvActivationFusion
ConvAddActivationFusion ConvAddFusion ConvBNFusion ConvMulFusion DivMulFusion DoubleQDQPairsRemover
DynamicQuantizeMatMulFusion EliminateDropout EliminateIdentity EliminateSlice EmbedLayerNormFusion ExpandElimination
FastGeluFusion FreeDimensionOverrideTransformer FuseFp16InitializerToFp32NodeTransformer FuseReluClip
GatherSliceToSplitFusion GatherToSliceFusion GeluApproximation GeluFusion GeluFusionL1 GeluFusionL2
GemmActivationFusion GemmSumFusion GemmTransposeFusion GroupQueryAttentionFusion LabelEncoderFusion LayerNormFusion
LayerNormFusionL1 LayerNormFusionL2 MatMulActivationFusion MatMulAddFusion MatMulIntegerToFloatFusion
MatMulNBitsFusion MatMulScaleFusion MatMul_BatchNormalization_Fusion MatmulTransposeFusion NchwcTransformer
NhwcTransformer NoopElimination NotWhereFusion Pad_Fusion PreShapeNodeElimination QDQFinalCleanupTransformer
QDQPropagationTransformer QDQS8ToU8Transformer QDQSelectorActionTransformer QuickGeluFusion ReluQuantRewrite
ReshapeFusion SimplifiedLayerNormFusion SkipLayerNormFusion TransposeOptimizer TransposeOptimizer_CPUExecutionProvider
UnsqueezeElimination WeightBiasQuantization WhereDummyDq
""".split()  # noqa: SIM905


def optimizer_fault(evidence: Evidence, tolerance: Tolerance) -> Explanation:
    """For a model that matches as written."""
    runtime = resolved(evidence.setup.runtime, optimize=True)

    def passes(**settings: object) -> bool:
        report("Looking for the optimiser's pass")
        return evidence.passes(tolerance, evidence.outputs_with(replace(runtime, **settings)))  # type: ignore[arg-type]

    level = next((level for level in LEVELS if not passes(optimize=level)), "all")
    runtime = replace(runtime, optimize=level)
    lower = False if level == LEVELS[0] else LEVELS[LEVELS.index(level) - 1]
    failure = evidence.deployed.failure if evidence.deployed else None
    effect = f"makes it fail: {failure.message}" if failure else "changes its results."
    message = f"The graph is right: as written, it matches. onnxruntime's optimiser, from level {level!r} on, {effect}"
    needed: Sequence[str] = _PASSES
    if passes(_disabled_optimizers=tuple(needed)):
        size = len(needed) // 2
        while size:  # drop ever smaller runs of names, for as long as the rest is enough
            for part in [needed[start : start + size] for start in range(0, len(needed), size)]:
                rest = [name for name in needed if name not in part]
                if rest and passes(_disabled_optimizers=tuple(rest)):
                    needed = rest
            size = min(size // 2, len(needed) // 2 or size // 2)
        message += f"\nIt matches with {listing(needed)} turned off: create the session with "
        message += f"disabled_optimizers={list(needed)}."
    else:
        message += f"\nNo pass that is known here is responsible. It matches with optimize={lower!r}."
    node = None if failure else _first_changed(evidence, runtime)
    where = f" The first result that changes is that of {evidence.capture.title(node)}." if node else ""
    return Explanation("runtime", message + where, node)


def _first_changed(evidence: Evidence, runtime: Runtime) -> Node | None:
    """Cut the graph short at ever earlier nodes. Asking for all values at once would keep the passes from fusing."""
    capture = evidence.capture
    nodes = [n for n in capture.graph.upstream(capture.graph.output_names) if n.outputs[0] not in capture.fixed]

    def changed(node: Node) -> bool:
        name = node.outputs[0]
        part = capture.graph.upstream([name])
        value = execute(capture.document, capture.feeds, nodes=part, keep=[name], runtime=runtime).values.get(name)
        written = capture.values.get(name)
        if not (is_numeric(value) and is_numeric(written)):
            return False
        return value.shape != written.shape or relative_error(value, written) > 4 * evidence.precision.floor

    ends = (capture.graph.producers.get(name) for name in capture.graph.output_names)
    last = next((node for node in ends if node and changed(node)), None)
    if last is None:
        return None
    before = set(capture.graph.upstream(last.outputs))
    nodes = [node for node in nodes if node in before]
    while len(nodes) > 1:  # the last one is always changed
        middle = nodes[(len(nodes) - 1) // 2]
        ancestors = set(capture.graph.upstream(middle.outputs))
        is_changed = changed(middle)
        nodes = [node for node in nodes if (node in ancestors) == is_changed]
    return nodes[0] if nodes else last


def provider_fault(evidence: Evidence, tolerance: Tolerance) -> str | None:
    runtime = resolved(evidence.setup.runtime)
    plain = replace(runtime, providers=Runtime().providers, config={}, optimize=False)
    if (runtime.providers, runtime.config) == (plain.providers, plain.config):
        return None
    if not evidence.passes(tolerance, evidence.outputs_with(plain)):
        return None
    return f"The graph is right: it matches on the CPU provider with default settings, but not with {runtime!r}."
