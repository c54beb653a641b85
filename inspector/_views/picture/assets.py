"""The viewer's script and style sheet, as text."""

from functools import cache
from pathlib import Path

_STATIC = Path(__file__).parent / "static"


def static_text(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


@cache
def viewer_script() -> str:
    """One ES module that defines `Viewer`. Its files are joined, since a widget or a lone page cannot import them."""
    return "\n".join(map(static_text, ("dom.js", "camera.js", "search.js", "lineage.js", "viewer.js")))
