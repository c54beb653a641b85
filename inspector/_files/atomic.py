"""Writing a file so that a reader finds either the old one or the new one, whole."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from inspector._core.errors import InspectorError
from inspector._graph.sources import pin_readers_of


def user_path(path: str | os.PathLike[str]) -> Path:
    """The path as a user means it: with ~ expanded, and the same after a change of working folder."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InspectorError(f"A path is needed, as a str or pathlib.Path, not {path!r:.80}.")
    return Path(os.path.expanduser(path)).absolute()


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` if the block ends well, and otherwise vanishes.

    A symbolic link at `path` is replaced, not followed: what it leads to may be shared, as in a download cache.
    """
    target = user_path(path)
    partial = target.parent / f".{target.name[:40]}.{secrets.token_hex(4)}.partial"
    try:
        check_target(target)
        with partial.open("xb") as file:
            if target.is_file() and not target.is_symlink():
                with suppress(OSError):  # some file systems have no modes
                    partial.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        pin_readers_of(target)
        os.replace(partial, target)
    except OSError as error:
        raise cannot_write(target, error) from error
    finally:
        with suppress(OSError):
            partial.unlink()
    _sync_folder(target.parent)


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> Path:
    """Write the bytes, or the text as UTF-8. Returns the full path."""
    with atomic_file(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)
    return user_path(path)


def check_target(target: Path) -> None:
    """Refuse a path that no file can take the place of."""
    if not os.path.isdir(target.parent):
        raise InspectorError(f"Cannot write {target}: there is no folder {target.parent}. Create it first.")
    if os.path.exists(target) and not os.path.isfile(target):
        kind = "a folder" if os.path.isdir(target) else "not a regular file"
        raise InspectorError(f"Cannot write {target}: it is {kind}. Give the name of a file.")
    if os.path.isfile(target) and not os.path.islink(target) and not os.access(target, os.W_OK):
        raise InspectorError(f"Cannot write {target}: it is read-only. Choose another name.")


def cannot_write(target: Path, error: OSError) -> InspectorError:
    return InspectorError(
        f"Cannot write {target}: {error.strerror or error}. What was there is unchanged. "
        "Make room, or choose another place."
    )


def _sync_folder(folder: Path) -> None:
    """Make the rename outlast a power cut, so that two renames reach the disk in order. Windows cannot."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
