"""Building the pandas tables of results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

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
