"""Bounds on what a file may ask for. They lie above real models, and make a runaway one fail at once."""

from inspector._core.errors import InspectorError
from inspector._graph.types import TensorType, bytes_text

MAX_NODES = 500_000
MAX_ENTRIES = 4 * MAX_NODES  # nodes, weights and declarations together
MAX_NESTING = 30  # graphs inside graphs. Protobuf itself reads little more
MAX_TENSOR_BYTES = 16 << 30
PROTOBUF_BYTES = (1 << 31) - 1


class OverLimit(InspectorError):
    """The model is well formed as far as it was read, and too large."""


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise OverLimit(f"The model has more than {MAX_NODES:,} nodes, which is the limit. Export a part of it.")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise OverLimit(
            f"The model's graphs are nested more than {MAX_NESTING} deep, which is the limit. "
            "Export it with less nested control flow."
        )


def check_tensor(name: str, kind: TensorType) -> None:
    """Refuse to make or read a tensor that is too large."""
    size = kind.nbytes if kind.nbytes is not None else kind.size
    if isinstance(size, int) and size > MAX_TENSOR_BYTES:
        raise OverLimit(
            f"Tensor {name!r}, {kind}, would take {bytes_text(min(size, 1 << 80))}. "
            f"The limit for one tensor is {bytes_text(MAX_TENSOR_BYTES)}: use a smaller shape."
        )
