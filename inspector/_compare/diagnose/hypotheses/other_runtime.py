"""The graph is right, and the runtime that it is deployed on gets it wrong or refuses it."""

from inspector._compare.diagnose.case import Case
from inspector._compare.diagnose.explanation import Proof, Stage, Strength
from inspector._runtime.options import is_plain, title

STAGE = Stage.RUNTIME


def test(case: Case) -> Proof | None:
    return None if is_plain(case.evidence.setup.runtime) else Proof(cause="runtime", strength=Strength.HELPS)


def explain(case: Case, proof: Proof) -> str:
    runtime = case.evidence.setup.runtime
    return f"The graph is right: it matches on onnxruntime's CPU with default settings, but not on {title(runtime)}."
