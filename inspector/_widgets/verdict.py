"""A comparison's verdict, as the toolbar, the comparison panel and the saved notebook show it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from inspector._views.html import Html, badge, join, paragraph, tag
from inspector._widgets.session import Conditions, Session

if TYPE_CHECKING:
    import pandas as pd

    from inspector._compare.result import Comparison

TONES = {"match": "good", "mismatch": "bad", "nonfinite": "bad", "error": "bad", "missing": "bad", "unpaired": "plain"}
# The session traits that change a verdict, or put it out of date.
VERDICT_TRAITS = ("verdict", "model", "inputs", "reference", "runtime")


@dataclass(frozen=True, eq=False)
class Verdict:
    comparison: Comparison
    conditions: Conditions
    against: str  # what to call the reference
    tolerances: dict[str, float | None]
    cells_run: int  # when the reference ran
    words: str = ""  # these two are empty until the diagnosis is done
    layers: pd.DataFrame | None = None

    def of(self, comparison: Comparison) -> Verdict:
        """The verdict of a comparison that was derived from this one."""
        return replace(self, comparison=comparison, words="", layers=None)

    def layer(self, tensor: str | None) -> pd.Series | None:
        return self.layers.loc[tensor] if self.layers is not None and tensor in self.layers.index else None

    def has_values(self, tensor: str) -> bool:
        return self.layer(tensor) is not None

    def outdated_by(self, session: Session) -> str:
        return session.what_changed(self.comparison.model, self.conditions)

    def badge(self) -> Html:
        word = self.comparison.verdict
        return tag("span", badge(word, TONES[word]), class_="oi-verdict", data_verdict=word)

    def html(self) -> Html:
        if not self.words:
            return paragraph(self.badge(), " The cause is not known yet.")
        cause = self.comparison.cause
        label = () if cause == "none" else (" ", badge(f"cause: {cause}", "info"))
        headline, *reasons = self.words.splitlines()
        why = tag("div", *map(paragraph, reasons), class_="oi-reason") if reasons else ""
        return join(paragraph(self.badge(), *label, " ", headline), why)


def brief_verdict(session: Session) -> Html:
    """The badge; or, where it no longer holds, what it was."""
    verdict = session.verdict
    if verdict is None:
        return Html()
    if reason := verdict.outdated_by(session):
        text = f"was {verdict.comparison.verdict}"
        return tag("span", text, class_="oi-verdict oi-muted", data_verdict="stale", title=f"{reason}. Compare again.")
    return verdict.badge()
