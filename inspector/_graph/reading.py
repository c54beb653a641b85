"""Opening a model."""

from pathlib import Path

import onnx
from onnx.external_data_helper import ExternalDataInfo

from inspector._graph.document import Document
from inspector._graph.graph import copied
from inspector._graph.sources import INLINE_BYTES, FileSource, MemorySource, Source, point_at


def read_file(path: Path) -> Document:
    return read_proto(onnx.load(path, load_external_data=False), path.parent)


def read_proto(proto: onnx.ModelProto, folder: Path = Path()) -> Document:
    proto = copied(proto)
    sources: dict[str, Source] = {}
    for tensor in proto.graph.initializer:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            info = ExternalDataInfo(tensor)
            source = sources.setdefault(info.location, FileSource(folder / info.location))
            if (info.length or 0) < INLINE_BYTES:
                onnx.external_data_helper.load_external_data_for_tensor(tensor, str(folder))
            else:
                point_at(tensor, source.key, info.offset or 0, info.length or 0)
        elif len(data := tensor.raw_data) >= INLINE_BYTES:
            source = MemorySource(data)
            sources[source.key] = source
            point_at(tensor, source.key, 0, len(data))
    return Document.of(copied(proto), sources.values())
