"""The outcome of a diagnosis."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from inspector._core.edits import Edit
from inspector._graph.graph import Node


@dataclass(frozen=True)
class Explanation:
    cause: str
    message: str  # what, where, the experiment that showed it, and what to do
    culprit: Node | None = None  # in the flat graph
    suspects: tuple[Node, ...] = ()  # others, likeliest first
    fix: tuple[Edit, ...] = ()
    witness: Mapping[str, np.ndarray] = field(default_factory=dict)  # tensors after the culprit, as they should be
    # Experiments that may give the same culprit another cause. Who asks only for the node does not wait for them.
    second_look: Callable[[], "Explanation | None"] | None = None

    def settled(self) -> "Explanation":
        other = self.second_look() if self.second_look else None
        return replace(other or self, suspects=self.suspects, second_look=None)
