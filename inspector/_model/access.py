"""What the views and fronts need of a `Model` besides its public members."""

from collections.abc import Mapping

from inspector._core.edits import Edit
from inspector._graph.document import Document
from inspector._graph.graph import Node
from inspector._graph.types import TensorType
from inspector._model.model import Model
from inspector._shapes.inference import Shapes


def document_of(model: Model) -> Document:
    return model._document


def nodes_of(model: Model) -> Mapping[str, Node]:
    """Every node by its unique name, also those in bodies and functions."""
    return model._document.nodes


def shapes_of(model: Model) -> Shapes:
    return model._shapes


def type_of(model: Model, tensor: str) -> TensorType:
    """The inferred type of a tensor. It is empty for a name that the model does not have."""
    return model._type(tensor)


def name_of(model: Model) -> str:
    """The name of the model's file, or else of its graph."""
    return model._name


def edits_of(model: Model) -> tuple[Edit, ...]:
    """The edits that were made since the model's file was opened."""
    return model._edits
