"""Evaluations and recoveries, as HTML and as plots."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from inspector._accuracy.evaluation import Evaluation
from inspector._core import display
from inspector._views.figure import BLUE, ORANGE, axes
from inspector._views.html import Html, card, findings_list, frame_table, paragraph

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LOWEST = 1e-9  # where an exact match is drawn on a log scale


@display.html_for(Evaluation)
def evaluation_html(result: Evaluation) -> Html:
    return card(paragraph(result.summary), frame_table(result.outputs()), findings_list(result.findings))


@display.plot_for(Evaluation)
def plot_samples(result: Evaluation, ax: Axes | None = None) -> Axes:
    ax, table = axes(ax), result.to_frame()
    finite = np.isfinite(table["divergence"])
    top = 10 * max(table["divergence"][finite].max(), _LOWEST) if finite.any() else 1.0
    heights = table["divergence"].clip(_LOWEST, top)
    worst = table.index.isin(result._worst_samples) & (table["drop"] > 0) & finite
    groups = (
        (finite & ~worst, BLUE, "o", "sample"),
        (worst, ORANGE, "D", "lost most"),
        (~finite, "#cc79a7", "x", "NaN or Inf"),
    )
    for rows, colour, marker, label in groups:
        if rows.any():
            ax.scatter(table.index[rows], heights[rows], s=14, color=colour, marker=marker, label=label)
    ax.set(yscale="log", xlabel="sample", ylabel="divergence from the original")
    ax.locator_params(axis="x", integer=True)
    _legend_above(ax)
    return ax


def _legend_above(ax: Axes) -> None:
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, frameon=False)
