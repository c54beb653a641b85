"""The widgets' scripts and style sheet."""

from functools import cache
from pathlib import Path


@cache
def asset(name: str) -> str:
    """A file of the `static` folder, as text. Given a path, anywidget would watch the file."""
    return (Path(__file__).parent / "static" / name).read_text(encoding="utf-8")
