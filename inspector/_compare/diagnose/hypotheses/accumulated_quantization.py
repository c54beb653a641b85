"""Each quantised layer is right in itself, but their losses add up."""

from collections.abc import Iterator
from dataclasses import dataclass

from inspector._compare.align.suspects import Standing
from inspector._compare.diagnose.case import Case
from inspector._compare.diagnose.explanation import Proof, Stage, Strength
from inspector._compare.operators import QUANTIZED_OPS
from inspector._graph.graph import Node

STAGE = Stage.ROUNDING

_DROWNED = 0.1  # beyond this error tensors can no longer be followed, and a fault would not be what matters


@dataclass(frozen=True, kw_only=True)
class Accumulated(Proof):
    errors: tuple[float, float]  # before and after the layer that adds most


def test(case: Case) -> Proof | None:
    """Every tensor on the way is within what the steps of the quantisers before it explain."""
    pairing = case.pairing
    if not all(pairing.precision(name).quantized for name in case.wrong):
        return None
    jumps = dict(_jumps(case))
    followed = all(pairing.confirmed(name) for name in case.wrong)
    drowned = any(after > _DROWNED for _, after in jumps.values()) and not any(
        s.standing is Standing.CONTRADICTED and pairing.inherited[s.node.outputs[0]] < _DROWNED / 2
        for s in case.suspects
    )
    case.note("quantization", "check each tensor against the steps of the quantisers before it", followed or drowned)
    if not jumps or not (followed or drowned):
        return None
    culprit = max(jumps, key=lambda node: jumps[node][1] ** 2 - jumps[node][0] ** 2)
    return Accumulated(cause="quantization", strength=Strength.OBSERVED, culprit=culprit, errors=jumps[culprit], size=0)


def _jumps(case: Case) -> Iterator[tuple[Node, tuple[float, float]]]:
    """For each quantised layer, the error of the last matching tensor before it and of the first after it."""
    pairing, capture = case.pairing, case.capture
    last: dict[str, Node] = {}  # the quantised node since the last matching tensor
    for node in capture.graph.upstream(case.wrong):
        layer = node if node.operator in QUANTIZED_OPS else next((last[n] for n in node.reads if n in last), None)
        pair = pairing.confirmed(name := node.outputs[0])
        if layer and pair and name not in capture.fixed:
            yield layer, (max((pairing.inherited.get(read, 0.0) for read in node.reads), default=0.0), pair.error)
        elif layer:
            last[name] = layer


def explain(case: Case, proof: Accumulated) -> str:
    assert proof.culprit
    return (
        "No node is wrong: each tensor that could be followed is within what the quantisers before it explain. But "
        f"their losses add up. Most is lost at {case.capture.title(proof.culprit)}, where the error grows from "
        f"{proof.errors[0]:.2g} to {proof.errors[1]:.2g} of the tensor's size.\n"
        "Use more bits or smaller blocks, or let oi.recover choose the layers on your samples."
    )
