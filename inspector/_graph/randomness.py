"""The operators that draw random numbers."""

from inspector._graph.graph import Node

_RANDOM = frozenset(
    ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"]
)


def draws(node: Node) -> bool:
    """Whether the node always gives random values. Dropout does so only in training mode, and is not counted."""
    return node.operator in _RANDOM
