"""`oi.load`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import onnx

from inspector._graph.reading import read_file, read_proto
from inspector._graph.types import Dim
from inspector._model.model import Model

ModelLike = Model | onnx.ModelProto | str | os.PathLike[str] | bytes | BinaryIO


def load(
    source: ModelLike,
    *,
    shapes: Mapping[str, Sequence[Dim] | str] | None = None,
    dims: Mapping[str, int] | None = None,
) -> Model:
    """Open a model without reading its weights. `shapes` sets inputs' shapes, and `dims` named axes' sizes."""
    if isinstance(source, Model):
        return source
    if isinstance(source, onnx.ModelProto):
        return Model(read_proto(source))
    path = Path(source).expanduser()
    return Model(read_file(path), path)
