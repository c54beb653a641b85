"""Where the bytes of large tensors stay until somebody asks for them."""

import os
import uuid
from abc import ABC, abstractmethod
from pathlib import Path

from onnx import TensorProto

from inspector._graph.errors import InspectorError

INLINE_BYTES = 4096  # smaller tensors stay in the graph: onnxruntime needs Reshape's and Slice's at load time


class Source(ABC):
    """Bytes that tensors point into, as external data whose location is `key`."""

    def __init__(self) -> None:
        self.key = uuid.uuid4().hex

    @abstractmethod
    def read(self, offset: int, length: int) -> bytes: ...


class MemorySource(Source):
    def __init__(self, data: bytes) -> None:
        super().__init__()
        self.data = data

    def read(self, offset: int, length: int) -> bytes:
        return self.data[offset : offset + length]


class FileSource(Source):
    """Read, never mapped: a mapped file that is exported again kills the process."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path.resolve()
        self._stamp = _stamp(self.path.stat())

    def read(self, offset: int, length: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(offset)
            data = file.read(length)
            if _stamp(os.fstat(file.fileno())) != self._stamp:
                raise InspectorError(f"{self.path}: the file changed: reload it with oi.load.")
        return data


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def point_at(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    """Turn the tensor into a reference."""
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def reference_of(tensor: TensorProto) -> tuple[str, int, int] | None:
    """Source key, offset and length, or None where the tensor holds its own data."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return None
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return entries["location"], int(entries["offset"]), int(entries["length"])
