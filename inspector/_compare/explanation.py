"""The outcome of a diagnosis."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from inspector._graph.edits import Edit
from inspector._graph.graph import Node


@dataclass(frozen=True)
class Explanation:
    cause: str
    message: str  # what, where, the experiment that showed it, and what to do
    culprit: Node | None = None  # in the flat graph
    suspects: tuple[Node, ...] = ()  # others, likeliest first
    fix: tuple[Edit, ...] = ()
    witness: Mapping[str, np.ndarray] = field(default_factory=dict)  # tensors after the culprit, as they should be
