"""Where the bytes of large tensors stay until somebody asks for them."""

import os
import shutil
import tempfile
import threading
import time
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from onnx import TensorProto

from inspector._core.advice import Advice
from inspector._core.errors import InspectorError
from inspector._core.progress import check_cancelled

INLINE_BYTES = 4096  # smaller tensors stay in the graph: onnxruntime needs Reshape's and Slice's at load time
_CHUNK_BYTES = 8 << 20
_CLOCK_TICK = 0.016  # seconds between two values of the clock that stamps files, at most

Stamp = tuple[int, int, int]


@dataclass(frozen=True)
class StoredAs:
    """How a file held a tensor, so that saving can put it back the same way."""

    field: str = "raw_data"  # packed float_data and double_data have the same bytes
    says_default: bool = False  # data_location was written out, though it had its default value
    external: tuple[tuple[str, str], ...] = ()  # the external_data entries, where it was in a file of its own


class ByteSource(ABC):
    """Bytes that tensors point into, as external data whose location is `key`."""

    def __init__(self, size: int) -> None:
        self.key = uuid.uuid4().hex
        self.size = size
        self.forms: dict[int, StoredAs] = {}  # by offset. A tensor that an edit made has none

    @abstractmethod
    def read(self, offset: int, length: int) -> bytes: ...

    def check(self) -> None:  # noqa: B027
        """Raise unless the bytes can be had. Call it again after another process has read `on_disk`'s file."""

    def chunks(self, offset: int, length: int) -> Iterator[bytes]:
        for start in range(offset, offset + length, _CHUNK_BYTES):
            check_cancelled()
            yield self.read(start, min(_CHUNK_BYTES, offset + length - start))

    def on_disk(self, scratch: Path) -> Path:
        """A real file with these bytes at the same offsets. A copy in `scratch` goes when the source does."""
        self.check()
        copy = scratch / self.key
        if not copy.exists():
            partial = scratch / f"{uuid.uuid4().hex}.partial"
            try:
                with partial.open("wb") as file:
                    file.writelines(self.chunks(0, self.size))
                partial.replace(copy)
            except OSError as error:
                raise InspectorError(
                    f"Cannot write weights to {scratch}: {error.strerror}. Make room, or set TMPDIR to a larger disk."
                ) from error
            finally:
                partial.unlink(missing_ok=True)
            weakref.finalize(self, _remove, copy, os.getpid())
        return copy


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # not when a forked child exits
        with suppress(OSError):
            path.unlink()


class MemorySource(ByteSource):
    def __init__(self, data: bytes | bytearray) -> None:
        super().__init__(len(data))
        self.data = data

    def read(self, offset: int, length: int) -> bytes:
        return bytes(memoryview(self.data)[offset : offset + length])


class MissingSource(ByteSource):
    """A weights file that is not there, or ends too early. The graph can still be seen and edited."""

    def __init__(self, problem: str, folder: Path | None) -> None:
        super().__init__(0)
        self.problem = problem
        self.folder = folder  # where the model's locations start from

    def check(self) -> None:
        raise InspectorError(self.problem)

    def read(self, offset: int, length: int) -> bytes:
        raise InspectorError(self.problem)


class FileSource(ByteSource):
    """Read, never mapped: a mapped file that is exported again kills the process.

    It holds no descriptor, since some models have thousands of files, until a save of ours replaces its file.
    """

    def __init__(self, path: Path, status: os.stat_result | None = None) -> None:
        self.path = path.resolve()
        status = status or self.path.stat()
        super().__init__(status.st_size)
        self._stamp = file_stamp(status)
        self._pinned: IO[bytes] | None = None
        if 0 <= (age := time.time() - status.st_mtime) < (tick := _clock_tick(status)):
            time.sleep(tick - age)  # or the file could be written again and keep its time
        with _lock:
            _file_sources.add(self)

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        with _lock:
            _file_sources.add(self)

    def is_at(self, path: Path) -> bool:
        """Whether the file at this path is the one that was opened, unchanged."""
        return file_stamp(path) == self._stamp

    def check(self) -> None:
        if self._pinned is None and not self.is_at(self.path):
            raise self._changed()

    def on_disk(self, scratch: Path) -> Path:
        return self.path if self.is_at(self.path) else super().on_disk(scratch)

    def read(self, offset: int, length: int) -> bytes:
        with self._opened() as file:
            file.seek(offset)
            return file.read(length)

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        """The file. What was read counts only if the block ends without an error."""
        with _lock:
            try:
                if self._pinned:
                    yield self._pinned
                    status = os.fstat(self._pinned.fileno())
                else:
                    self.check()
                    with self.path.open("rb") as file:
                        yield file
                        status = os.fstat(file.fileno())
            except OSError as error:
                raise InspectorError(f"Cannot read weights from {self.path}: {error.strerror}.") from error
            if file_stamp(status) != self._stamp:
                raise self._changed()

    def _changed(self) -> InspectorError:
        what = "was written again" if os.path.exists(self.path) else "was moved or deleted"
        return InspectorError(
            f"{self.path} {what} after it was opened, so the file changed: reload it with " + Advice("oi.load") + "."
        )

    def _pin(self) -> None:
        file: IO[bytes] = self.path.open("rb")
        if os.name == "nt":  # an open file cannot be replaced there
            with file as original:
                file = tempfile.TemporaryFile()  # noqa: SIM115
                shutil.copyfileobj(original, file)
                file.flush()
            self._stamp = file_stamp(file.fileno())
        self._pinned = file
        weakref.finalize(self, file.close)


_lock = threading.RLock()
_file_sources: weakref.WeakSet[FileSource] = weakref.WeakSet()


def pin_readers_of(path: Path) -> None:
    """Let models that were opened from this file keep their weights after it has been replaced."""
    if path.is_symlink() or not path.exists():
        return
    with _lock:
        stamp = file_stamp(path)
        for source in list(_file_sources):
            if source._pinned is None and source._stamp == stamp and source.is_at(source.path):
                source._pin()


def _clock_tick(status: os.stat_result) -> float:
    """Some network drives stamp whole seconds, and FAT only even ones."""
    return _CLOCK_TICK + next((step for step in (2, 1) if status.st_mtime_ns % (step * 10**9) == 0), 0)


def file_stamp(file: str | os.PathLike[str] | int | os.stat_result) -> Stamp | None:
    """Of a path or a descriptor. It changes when the file is written or replaced, and is None if there is no file."""
    try:
        status = file if isinstance(file, os.stat_result) else os.stat(file)
    except (OSError, ValueError):
        return None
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
