"""The display of `oi.diff`."""

from __future__ import annotations

from inspector._core import display
from inspector._edit.diff import Diff
from inspector._views.html import Html, badge, card, frame_table, paragraph


@display.html_for(Diff)
def diff_html(result: Diff) -> Html:
    label = badge("different", "warning") if result else badge("same", "good")
    return card(paragraph(label, " ", result.summary), frame_table(result.to_frame(), 20) if result else "")
