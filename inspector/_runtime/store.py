"""Values by name, in memory up to a budget and on disk beyond it."""

import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator, MutableMapping
from typing import IO, Any, NamedTuple

import numpy as np

from inspector._runtime.scratch import no_room
from inspector._runtime.worker.wire import raw_bytes

_SMALLEST_SPILL = 1024  # bytes; below that the record of where it went is about as large


class _Spilled(NamedTuple):
    offset: int
    nbytes: int
    dtype: np.dtype
    shape: tuple[int, ...]


class ValueStore(MutableMapping[str, np.ndarray]):
    """The oldest arrays go first, into a file that has no name and so cannot be left behind.

    Reading a spilled array gives a new copy each time. Strings, sequences and maps stay in memory.
    """

    def __init__(self, budget: int | None = None) -> None:
        self.budget = budget
        self.held_bytes = 0
        self.spilled_bytes = 0
        self._values: dict[str, Any] = {}
        self._held: OrderedDict[str, int] = OrderedDict()  # those that could be spilled, oldest first
        self._holes: dict[int, list[int]] = {}  # offsets, by size
        self._file: IO[bytes] | None = None
        self._lock = threading.RLock()

    def __getitem__(self, name: str) -> np.ndarray:
        with self._lock:
            value = self._values[name]
            if not isinstance(value, _Spilled):
                return value
            array = np.empty(value.shape, value.dtype)
            assert self._file
            self._file.seek(value.offset)
            self._file.readinto(raw_bytes(array))  # type: ignore[attr-defined]
            return array

    def __setitem__(self, name: str, value: np.ndarray) -> None:
        with self._lock:
            self._release(name)
            self._values[name] = value
            if isinstance(value, np.ndarray) and value.nbytes >= _SMALLEST_SPILL and not value.dtype.hasobject:
                self._held[name] = value.nbytes
                self.held_bytes += value.nbytes
            while self.budget is not None and self.held_bytes > self.budget and self._held:
                self._spill(next(iter(self._held)))

    def __delitem__(self, name: str) -> None:
        with self._lock:
            self._release(name)
            del self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"ValueStore({len(self):,} values, {self.held_bytes:,} bytes held, {self.spilled_bytes:,} on disk)"

    def layout(self, name: str) -> tuple[np.dtype, tuple[int, ...]] | None:
        """An array's dtype and shape, without reading it. None for a value that is no array."""
        value = self._values[name]
        return (value.dtype, value.shape) if isinstance(value, np.ndarray | _Spilled) else None

    def _release(self, name: str) -> None:
        self.held_bytes -= self._held.pop(name, 0)
        if isinstance(value := self._values.get(name), _Spilled):
            self._holes.setdefault(value.nbytes, []).append(value.offset)
            self.spilled_bytes -= value.nbytes

    def _spill(self, name: str) -> None:
        array = self._values[name]
        holes = self._holes.get(array.nbytes)
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(holes.pop()) if holes else self._file.seek(0, 2)
            self._file.write(raw_bytes(array).data)
            self._file.flush()
        except OSError as error:
            raise no_room(error) from None
        self._release(name)
        self._values[name] = _Spilled(offset, array.nbytes, array.dtype, array.shape)
        self.spilled_bytes += array.nbytes
