"""Saving a model."""

from pathlib import Path

import onnx

from inspector._graph.document import Document
from inspector._graph.sources import reference_of


def whole_proto(document: Document) -> onnx.ModelProto:
    """A new proto that holds all its weights."""
    proto = document.skeleton()
    for tensor in proto.graph.initializer:
        if reference := reference_of(tensor):
            tensor.raw_data = document.sources[reference[0]].read(*reference[1:])
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return proto


def write_file(document: Document, path: Path) -> None:
    onnx.save(whole_proto(document), path)
