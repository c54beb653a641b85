"""The list of candidate generators."""

from collections.abc import Callable, Iterator

from inspector._compare.align.pairing import Pairing
from inspector._compare.align.suspects import Suspect
from inspector._compare.search.changes import Change

Proposer = Callable[[Pairing, Suspect], Iterator[Change | None]]

COPIED, LISTED, GUESSED = 0, 2, 4  # taken from the reference's own call; from the schema or a table; anything else
PROPOSERS: list[tuple[int, Proposer]] = []


def proposes(cost: int) -> Callable[[Proposer], Proposer]:
    """Trials go by this cost plus the suspect's tier, and then in the order of registration."""

    def register(function: Proposer) -> Proposer:
        PROPOSERS.append((cost, function))
        return function

    return register
