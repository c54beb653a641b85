"""One side draws random numbers, so nothing after that can be compared."""

from inspector._compare.diagnose.case import Case
from inspector._compare.diagnose.explanation import Proof, Stage, Strength
from inspector._core.errors import listing
from inspector._graph.randomness import draws

STAGE = Stage.BEHAVIOUR


def test(case: Case) -> Proof | None:
    drawing = [s.node for s in case.suspects if draws(s.node) and not case.pairing.confirmed(s.node.outputs[0])]
    if drawing or (case.evidence.run.random and case.fix is None):
        return Proof(cause="unknown", strength=Strength.OBSERVED, suspects=tuple(drawing[:1]), size=2)
    return None


def explain(case: Case, proof: Proof) -> str:
    if proof.suspects:
        text = f"{case.capture.title(proof.suspects[0])} draws other random numbers than {case.reference_title}."
    else:
        text = f"The reference draws random numbers in {listing(case.evidence.run.random, 3)}."
    return f"{text} Make them an input of both sides, and compare again."
