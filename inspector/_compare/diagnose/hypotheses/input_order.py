"""The model takes its inputs in another order."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, permutations

from inspector._compare.diagnose.case import Case
from inspector._compare.diagnose.explanation import Proof, Stage
from inspector._compare.diagnose.feeding import doubtful_inputs, matches_when_fed
from inspector._core.errors import listing

STAGE = Stage.CALL

_MOST_ORDERS = 24  # all of four inputs


@dataclass(frozen=True, kw_only=True)
class Swapped(Proof):
    moved: Mapping[str, str]  # each input that wants what another got


def test(case: Case) -> Proof | None:
    feeds = case.evidence.sample.feeds
    names = doubtful_inputs(case) if len(feeds) > 1 else []
    for order in islice(permutations(names), 1, _MOST_ORDERS):
        moved = {name: other for name, other in zip(names, order) if name != other}
        changed = {name: feeds[other] for name, other in moved.items()}
        if matches_when_fed(case, "input_order", f"exchange {listing(moved)}", changed):
            return Swapped(cause="input_order", moved=moved)
    return None


def explain(case: Case, proof: Swapped) -> str:
    inputs, moved = case.evidence.model.inputs, proof.moved
    swaps = ", ".join(f"{name!r} wants what {other!r} got" for name, other in moved.items())
    right = [next(name for name in inputs if moved.get(name, name) == given) for given in inputs]
    return (
        f"The model takes its inputs in another order than {case.reference_title}: {swaps}. Fed that way, "
        f"it matches.\nPass them in the order of the module's forward in the wrapper that you export, or call "
        f"editor.reorder_inputs({right})."
    )
