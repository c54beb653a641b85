"""What the views and fronts need of a comparison besides its public members."""

from __future__ import annotations

from typing import TYPE_CHECKING

from inspector._compare.headline import SHOWN_DIGITS
from inspector._compare.measure.outputs import MAIN_COLUMNS
from inspector._compare.measure.tolerance import rounded_up
from inspector._compare.result import Comparison
from inspector._core.findings import Finding
from inspector._core.steps import SourceLine

if TYPE_CHECKING:
    import pandas as pd


def shown_outputs(result: Comparison) -> pd.DataFrame:
    """The main columns of `outputs()`. The tolerance is rounded up, so that it passes as it is printed."""
    table = result.outputs()[MAIN_COLUMNS].copy()
    table["min_atol"] = [value and rounded_up(value, SHOWN_DIGITS) for value in table["min_atol"]]
    return table


def remarks_of(result: Comparison) -> tuple[Finding, ...]:
    """The findings that the summary does not hold already."""
    return tuple(finding for finding in result.findings if finding.message not in result.summary)


def source_of(result: Comparison, tensor: str) -> tuple[str, int] | None:
    """The file and the line of the PyTorch call that made the matching tensor."""
    pair = None if result._evidence.sample.refused else result._layers.pair_of(tensor)
    source = pair.step.source if pair else None
    return (source.file, source.line) if isinstance(source, SourceLine) else None
