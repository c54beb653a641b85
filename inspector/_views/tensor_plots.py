"""The tensor viewer's plots and tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from inspector._views.html import Html, table, tag
from inspector._views.tensor import Picture, Survey, Window, exact_text, is_sampled

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

OURS, THEIRS, DIFFERENCE = "#2f8fd6", "#e69f00", "#d98200"
# None of these is on the colour scale of the values.
MARKS: dict[str, tuple[str, Callable[..., Any]]] = {
    "NaN": ("#ff4fd8", np.isnan),
    "+Inf": ("#e01b1b", np.isposinf),
    "-Inf": ("#9a9a9a", np.isneginf),
}
_BINS = 60


def _limits(*arrays: np.ndarray) -> tuple[float, float]:
    finite = np.concatenate([array[np.isfinite(array)].ravel() for array in arrays])
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    margin = 0 if high - low > max(abs(high) * 1e-12, 1e-290) else abs(high) / 100 + 1e-290 if high else 1
    return low - margin, high + margin


def paint_values(figure: Figure, picture: Picture, reference: str) -> None:
    """The reference, ONNX and their difference side by side; or ONNX alone."""
    from matplotlib.patches import Patch

    series = (
        [("ONNX", picture.ours)] if picture.theirs is None else [(reference, picture.theirs), ("ONNX", picture.ours)]
    )
    axes = figure.subplots(1, 1 if picture.theirs is None else 3, sharex=True, squeeze=False)[0]
    (_paint_lines if len(picture.window.span(picture.window.down)) == 1 else _paint_maps)(axes, picture, series)
    if picture.theirs is not None:
        for ax, title in zip(axes, (reference, "ONNX", "Absolute difference")):
            ax.set_title(title)
    for ax in axes:
        ax.set_xlabel("" if picture.window.across is None else f"axis {picture.window.across}", labelpad=1)
        ax.locator_params(axis="x", nbins=4, integer=True, min_n_ticks=1)
    present = [
        Patch(color=colour, label=label)
        for label, (colour, test) in MARKS.items()
        if any(test(cells).any() for _, cells in series)
    ]
    if present:
        figure.legend(handles=present, loc="outside lower right", ncols=3, borderaxespad=0)


def _paint_maps(axes: Sequence[Axes], picture: Picture, series: list[tuple[str, np.ndarray]]) -> None:
    from matplotlib.colors import LinearSegmentedColormap, to_rgba

    shared = _limits(*(cells for _, cells in series))
    scales = [_heat_map(ax, picture, cells, "viridis", shared) for ax, (_, cells) in zip(axes, series)]
    figure = axes[0].figure
    figure.colorbar(scales[-1], ax=axes[len(series) - 1], pad=0.03).outline.set_visible(False)
    if picture.distance is not None:
        ramp = LinearSegmentedColormap.from_list("difference", [to_rgba(DIFFERENCE, 0.0), to_rgba(DIFFERENCE, 1.0)])
        largest = picture.distance[np.isfinite(picture.distance)].max(initial=0)
        scale = _heat_map(axes[2], picture, picture.distance, ramp, (0, largest or 1))
        bar = figure.colorbar(scale, ax=axes[2], pad=0.03, ticks=None if largest else [0])
        bar.formatter.set_powerlimits((-2, 4))  # type: ignore[attr-defined]
        axes[2].spines[:].set(visible=True, alpha=0.3)
    axes[0].set_ylabel(f"axis {picture.window.down}", labelpad=1)
    for ax in axes[1:]:
        ax.tick_params(left=False, labelleft=False)  # beside a colour bar, they would read as its ticks


def _heat_map(ax: Axes, picture: Picture, cells: np.ndarray, colours: Any, limits: tuple[float, float]) -> Any:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize, to_rgba

    window, (down, across) = picture.window, picture.step
    rows, columns = window.span(window.down), window.span(window.across)
    scale = ScalarMappable(Normalize(*limits), colours)
    pixels = scale.to_rgba(np.where(np.isfinite(cells), cells, limits[0]))
    left, top = columns.start - 0.5, rows.start - 0.5
    for colour, test in MARKS.values():
        pixels[found := test(cells)] = to_rgba(colour)
        if max(cells.shape) > 40 and found.sum() <= 50:  # a lone cell is too small to notice
            at = np.argwhere(found) + 0.5
            ax.plot(left + at[:, 1] * across, top + at[:, 0] * down, "o", color=colour, markersize=7, fillstyle="none")
    extent = (left, left + cells.shape[1] * across, top + cells.shape[0] * down, top)
    ax.imshow(pixels, extent=extent, interpolation="none", aspect="auto")
    assert window.across is not None and window.down is not None
    cursor = window.cursor[window.across], window.cursor[window.down]
    for colour, size in (("#010101", 11), ("#fefefe", 8)):  # neither follows the theme
        ax.plot(*cursor, "s", color=colour, markersize=size, fillstyle="none", clip_on=False, in_layout=False)
    ax.set(xlim=(left, columns.stop - 0.5), ylim=(rows.stop - 0.5, top))
    ax.locator_params(axis="y", nbins=4, integer=True, min_n_ticks=1)
    ax.spines[:].set_visible(False)
    return scale


def _paint_lines(axes: Sequence[Axes], picture: Picture, series: list[tuple[str, np.ndarray]]) -> None:
    window = picture.window
    positions = np.array(window.span(window.across)[:: picture.step[1]])
    lines = [(cells, colour) for (_, cells), colour in zip(series, (THEIRS, OURS)[-len(series) :])]
    if picture.distance is not None:
        axes[1].sharey(axes[0])
        lines.append((picture.distance, "#d55e00"))
    for ax, ((values,), colour) in zip(axes, lines):
        finite = np.where(np.isfinite(values), values, np.nan)
        ax.plot(positions, finite, color=colour, linewidth=0.9, marker="o" if len(values) <= 64 else None, markersize=3)
        for mark, test in MARKS.values():
            ax.vlines(positions[test(values)], 0, 1, mark, transform=ax.get_xaxis_transform())
        ax.axvline(0 if window.across is None else window.cursor[window.across], color="black", lw=0.7, linestyle=":")
        ax.ticklabel_format(axis="y", scilimits=(-2, 4))


def paint_histogram(figure: Figure, survey: Survey, reference: str) -> None:
    """Counts are on a logarithmic scale, where outliers show."""
    ax = figure.subplots()
    extremes = np.array([(s.min, s.max) for s in survey.statistics], float).clip(-1e300, 1e300)
    edges = np.linspace(*_limits(*survey.samples, extremes), _BINS + 1)
    for sample, label, colour in zip(survey.samples, ("ONNX", reference), (OURS, THEIRS)):
        ax.stairs(np.histogram(sample, edges)[0], edges, fill=label == "ONNX", color=colour, label=label, linewidth=1.2)
    ax.set_ylim(0.5, max(2, *(sample.size for sample in survey.samples)))
    ax.set_yscale("log")
    ax.minorticks_off()
    ax.locator_params(axis="x", nbins=6)
    ax.set_ylabel("count in a sample" if is_sampled(survey.ours) else "count")
    if survey.theirs is not None:
        ax.legend(handlelength=1.2, borderaxespad=0, loc="upper right")


def statistics_table(survey: Survey, reference: str) -> Html:
    rows = [(name, s.min, s.max, s.mean, s.nan, s.inf) for name, s in zip(("ONNX", reference), survey.statistics)]
    return table(("", "min", "max", "mean", "NaN", "Inf"), reversed(rows))


def exact_table(array: np.ndarray, window: Window, title: str) -> Html:
    """The values around the cursor, with all their digits."""
    rows, columns = window.around(window.down, 5), window.around(window.across, 6)
    here = tuple(0 if axis is None else window.cursor[axis] for axis in (window.down, window.across))

    def cell(value: Any, row: int, column: int) -> Html:
        return tag("td", exact_text(value)[:200], class_="oi-cursor" if (row, column) == here else "")

    body = (
        tag("tr", tag("th", "" if window.down is None else row), *(cell(v, row, c) for v, c in zip(values, columns)))
        for row, values in zip(rows, window.plane(array, rows, columns))
    )
    return tag("table", tag("tr", tag("th", title), *(tag("th", c) for c in columns)), *body, class_="oi-exact")
