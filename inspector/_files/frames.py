"""Building the pandas tables of results, and writing them."""

from __future__ import annotations

import csv
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inspector._files.atomic import write_atomically

if TYPE_CHECKING:
    import pandas as pd


def frame(rows: Iterable[Sequence[Any]], columns: Sequence[str]) -> pd.DataFrame:
    """A table indexed by its first column.

    A column of numbers becomes numeric. Any other keeps its values as they are, so that None stays None and a size
    beside a symbolic one stays an int.
    """
    import pandas as pd  # a quarter of a second and 50 MB, which opening a model should not cost

    table = pd.DataFrame(list(rows), columns=list(columns), dtype=object)
    for name in columns[1:]:
        kinds = set(map(type, table[name]))
        if kinds and not kinds & {str, tuple, list, dict, type(None)}:
            table[name] = table[name].infer_objects()
    return table.set_index(columns[0])


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> Path:
    """Write CSV in which a spreadsheet finds no formula: text that could start one gets a leading '."""
    safe = table.astype(object).map(_inert).rename(index=_inert, columns=_inert)
    return write_atomically(path, safe.to_csv(quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"))


def _inert(value: Any) -> Any:
    risky = isinstance(value, str) and (value[:1] in ("\t", "\r") or value.lstrip()[:1] in ("=", "+", "-", "@"))
    return f"'{value}" if risky else value
