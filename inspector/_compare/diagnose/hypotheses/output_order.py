"""The outputs are right, but in another order."""

from collections.abc import Mapping
from dataclasses import dataclass

from inspector._compare.diagnose.case import Case
from inspector._compare.diagnose.explanation import Proof, Stage
from inspector._compare.measure.judging import judged_output

STAGE = Stage.CALL


@dataclass(frozen=True, kw_only=True)
class Reordered(Proof):
    pairs: Mapping[str, str]


def test(case: Case) -> Proof | None:
    evidence = case.evidence
    if not evidence.runs or len(case.wrong) < 2:
        return None
    actual, pairs = evidence.arrays(evidence.written), dict(evidence.pairs)
    free = [pairs[name] for name in case.wrong if name in pairs]
    for name in case.wrong:
        others = (path for path in free if path != evidence.pairs.get(name))
        fitting = (
            p
            for p in others
            if not judged_output(evidence, name, actual[name], evidence.theirs[p], case.tolerance).failed
        )
        if (path := next(fitting, None)) is None:
            case.note("output_order", f"pair {name!r} with another output", False)
            return None
        pairs[name] = path
        free.remove(path)
    case.note("output_order", "pair the outputs in another order", True)
    return Reordered(cause="output_order", pairs=pairs)


def explain(case: Case, proof: Reordered) -> str:
    chosen = {name: int(path) if path.isdigit() else path for name, path in proof.pairs.items()}
    return (
        f"The outputs are right, but in another order than those of {case.reference_title}: paired as {chosen}, "
        f"all match.\nCorrect output_names in the export, or pass outputs={chosen} to compare."
    )
