"""The nodes that could be to blame, likeliest first."""

from collections.abc import Iterable
from dataclasses import dataclass

from inspector._compare.align.pairing import Pairing
from inspector._compare.align.translations import translations_of
from inspector._core.steps import Step
from inspector._graph.graph import Node

HEAVY = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN", "Attention"}
MOVES = {"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "DepthToSpace", "SpaceToDepth"}
_CARRIERS = {"Constant", "Identity"}  # their fault shows in, and is mended at, the node that reads them
_DEEPEST = 12
_MOST = 60


@dataclass(frozen=True)
class Suspect:
    node: Node
    tier: int  # 0: contradicted by the reference; 1 and 2: nothing vouches for it; 3: something does, in part
    nearby: tuple[Step, ...]  # what the reference computes at this point
    counterpart: Step | None  # the same operator on the same inputs, with another result
    inputs_right: bool  # all that it reads of the model's input has a twin


def find_suspects(pairing: Pairing, wrong: Iterable[str], failed: Node | None) -> list[Suspect]:
    """Walk back from the wrong tensors to those that are proven right. The fault is among the first nodes between."""
    capture = pairing.capture
    region = _region(pairing, [*wrong, *(failed.outputs if failed else ())])
    vouched = _vouched(pairing)
    blind = not pairing.twins.run.steps
    depths: dict[str, tuple[int, int]] = {}  # unexplained nodes before a tensor: all, and heavy ones
    window: dict[Node, int] = {}
    for node in region:
        depth = max((depths.get(read, (0, 0))[0] for read in node.reads), default=0)
        heavy = max((depths.get(read, (0, 0))[1] for read in node.reads), default=0)
        varying = any(name and name not in capture.fixed for name in node.outputs)
        if (varying or node is failed) and (blind or (depth <= _DEEPEST and heavy < 2)):
            window[node] = depth
        settled = node in vouched or not varying or any(pairing.confirmed(name) for name in node.outputs)
        after = (depth, heavy) if settled else (depth + (node.op not in MOVES), heavy + (node.op in HEAVY))
        depths.update(dict.fromkeys(node.outputs, after))
    suspects = {node: _suspect(pairing, node, depth, node in vouched, node is failed) for node, depth in window.items()}
    position = capture.positions
    ranked = sorted(suspects.values(), key=lambda s: (s.tier, _doubt(pairing, s, window[s.node]), position[s.node]))
    if not blind:
        ranked = ranked[:_MOST]
    ranked += _feeders(pairing, ranked, region, set(wrong), vouched)
    return sorted(ranked, key=lambda suspect: suspect.tier)


def _region(pairing: Pairing, wrong: list[str]) -> list[Node]:
    capture = pairing.capture
    starts = set(wrong)
    found = {node for name in starts for node in capture.cone(name, pairing.proven.__contains__, through_shape=False)}
    # An error that a later step shrinks, or that larger values drown, is still there in the tensor that was off.
    if any(name in pairing.proven for name in starts):
        for node in capture.graph.upstream(starts):
            for name in filter(pairing.off, node.outputs):
                found.update(capture.cone(name, pairing.proven.__contains__, through_shape=False))
    return sorted(found, key=capture.positions.__getitem__)


def _vouched(pairing: Pairing) -> set[Node]:
    """The nodes with a proven descendant, though not through Shape, and not past a tensor that is clearly off."""
    good, nodes = set(pairing.proven), set()
    for node in reversed(pairing.capture.graph.ordered):
        if any(name in good and not _clearly_off(pairing, name) for name in node.outputs):
            nodes.add(node)
            if node.op not in ("Shape", "Size"):
                good.update(node.reads)
    return nodes


def _clearly_off(pairing: Pairing, name: str) -> bool:
    return (pair := pairing.off(name)) is not None and pair.error < 0.1


def _suspect(pairing: Pairing, node: Node, depth: int, vouched: bool, failed: bool) -> Suspect:
    capture, twins = pairing.capture, pairing.twins
    varying = [name for name in node.reads if name not in capture.fixed]
    known = {name: pairing.confirmed(name) for name in varying}
    for earlier in (
        n for name in varying if not known[name] for n in capture.cone(name, lambda t: bool(pairing.confirmed(t)))
    ):
        known |= {name: pairing.confirmed(name) for name in earlier.reads if name not in capture.fixed}
    starts = [pair.step for pair in known.values() if pair]
    nearby = twins.following(starts, pairing.claimed, depth + 4)
    inputs_right = all(known[name] for name in varying)
    unconfirmed = not any(pairing.confirmed(name) for name in node.outputs)
    counterpart = None
    if inputs_right and unconfirmed:
        prints = {twins.print_of(step) for step in starts}
        for step in nearby:
            reads = {twins.print_of(read) for index in step.reads if (read := twins.run.steps[index]).varies}
            if reads == prints and any(call.op == node.op for call in translations_of(step, twins.run)):
                counterpart = step
                break
    tier = 3 if vouched and not failed else 0 if counterpart else 1 if depth <= 2 and unconfirmed else 2
    return Suspect(node, tier, tuple(nearby), counterpart, inputs_right)


def _doubt(pairing: Pairing, suspect: Suspect, depth: int) -> tuple[bool, bool, int]:
    """Lower is likelier. A node that only moves values, or whose result has a twin, seldom is the fault."""
    outputs = suspect.node.outputs
    return any(map(pairing.confirmed, outputs)), not (suspect.inputs_right and any(map(pairing.off, outputs))), depth


def _feeders(
    pairing: Pairing, suspects: list[Suspect], region: list[Node], wrong: set[str], vouched: set[Node]
) -> list[Suspect]:
    """The nodes that compute the suspects' constants, sizes and indices, and those just before the suspects."""
    capture, twins = pairing.capture, pairing.twins
    seen, inside, feeders = {suspect.node for suspect in suspects}, set(region), []
    finals = tuple(step for step in reversed(twins.run.steps) if not step.varies)[:16]
    readers = [(name, 1, finals) for name in wrong]
    readers += [(name, max(s.tier, 1), s.nearby) for s in suspects for name in s.node.reads]
    for name, tier, nearby in readers:
        context = (*twins.constants_of(nearby), *nearby)
        if name in pairing.proven and (node := capture.graph.producers.get(name)) and node not in seen:
            # It may have the twin of another tensor: a Cos in place of a Sin, where the reference has both.
            if node.op not in HEAVY | _CARRIERS and tier == 1:
                seen.add(node)
                feeders.append(Suspect(node, 3, (), None, False))
        if name not in capture.fixed or name in pairing.proven:
            continue
        for node in capture.cone(name, pairing.proven.__contains__, through_shape=False):
            if node not in seen and node in inside and node.op not in _CARRIERS:
                seen.add(node)
                off = any(map(pairing.off, node.outputs))
                feeders.append(Suspect(node, 3 if node in vouched else tier + (not off), context, None, False))
    return feeders[:_MOST]
