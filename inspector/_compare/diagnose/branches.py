"""An If that takes the wrong branch."""

from dataclasses import replace

from inspector._compare.align.suspects import Suspect, find_suspects
from inspector._compare.diagnose.conclusions import mended_by
from inspector._compare.diagnose.explanation import Explanation
from inspector._compare.measure.evidence import Evidence
from inspector._compare.measure.tolerance import Tolerance
from inspector._compare.search.trials import Trials


def wrong_branch(evidence: Evidence, tolerance: Tolerance, suspects: list[Suspect]) -> Explanation | None:
    """If the model matches with an If's other branch, the nodes of the one that it took are not to blame."""
    model, capture = evidence.model, evidence.capture
    first = {capture.origin(suspect.node) for suspect in suspects[:8]}
    for node in model._document.graph.nodes:
        inside = {inner.name for body in node.bodies.values() for graph in body.graphs() for inner in graph.nodes}
        if node.op != "If" or first.isdisjoint({node.name, *inside}) or node.inputs[0] not in capture.values:
            continue
        then, otherwise = node.bodies["then_branch"], node.bodies["else_branch"]
        flipped = replace(node, bodies={"then_branch": otherwise, "else_branch": then})
        other = model._derive(model._document.substituted({node.name: [flipped]}))
        if Evidence(other, evidence.setup, evidence.sample, evidence.twins, deep=False).passes(tolerance):
            condition = node.inputs[0]
            deciding = find_suspects(evidence.pairing, [condition], None)
            trials = Trials(evidence, tolerance, {condition: ~capture.values[condition]}, deciding)
            nodes = tuple(suspect.node for suspect in deciding)
            # Half of all guesses would flip a condition, so only what the reference's own call suggests counts.
            lead = trials.search()
            found = mended_by(trials, lead) if lead and lead.change.step else None
            found = found or Explanation(
                "unknown", "Its condition is wrong, for a reason not shown.", next(iter(nodes), None)
            )
            message = f"{node!r} takes the wrong branch: with the other one, the model matches.\n{found.message}"
            return replace(found, message=message, suspects=nodes)
    return None
