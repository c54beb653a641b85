"""What any result offers the views and fronts besides its public members."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def headline_of(result: Any) -> str:
    """The result in one sentence."""
    headline = result._headline
    return headline() if callable(headline) else headline


def has_overlay(result: object) -> bool:
    """Whether the result has a value per node to colour the graph by."""
    return hasattr(type(result), "_overlay")


def overlay_of(result: Any) -> pd.Series:
    """The result's value per node. Its `attrs` give the unit, and how a group combines its nodes' values."""
    return result._overlay()
