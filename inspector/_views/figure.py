"""matplotlib figures as inline SVG that takes its ink from the page."""

from __future__ import annotations

import io
import re
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from inspector._views.html import Html

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE = "#3d94cf", "#d55e00"
_PIXELS_PER_INCH = 96
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.facecolor": "none",
    "figure.facecolor": "none",
    "grid.color": "black",
    "grid.alpha": 0.12,
    "legend.frameon": False,
}
_drawing = threading.RLock()  # matplotlib's settings are global


def axes(ax: Axes | None) -> Axes:
    """The given axes, or those of a new pyplot figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(9, 3.6), layout="constrained")[1]


def figure_svg(paint: Callable[[Figure], object], width: int, height: int) -> tuple[Figure, Html]:
    """The figure that `paint` fills, and its markup. Black becomes the page's text colour, and white its background."""
    import matplotlib.style
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    with _drawing, matplotlib.style.context(["default", _STYLE]):
        figure = Figure((width / _PIXELS_PER_INCH, height / _PIXELS_PER_INCH), layout="constrained")
        paint(figure)
        for text in figure.findobj(Text):
            if text.get_text().replace(r"\$", "").count("$") > 1 and r"\mathdefault" not in text.get_text():
                text.set_parse_math(False)  # a name from a model, not a formula
        buffer = io.StringIO()
        figure.savefig(buffer, format="svg", dpi=2 * _PIXELS_PER_INCH)
    svg = buffer.getvalue()
    # Inline, matplotlib's style sheet would apply to the whole page.
    svg = re.sub(r"<(style|metadata)\b.*?</\1>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    svg = re.sub(r"(?<=fill|roke): #000000", ": currentColor", svg)
    svg = re.sub(r"(?<=fill|roke): #ffffff", ": var(--jp-layout-color1, var(--oi-paper, #fff))", svg)
    return figure, Html(svg.replace("<svg", '<svg fill="currentColor" style="max-width:100%;height:auto"', 1))
