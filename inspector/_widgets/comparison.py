"""Compare, see where and why the model differs, and repair it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import ipywidgets

from inspector._core.errors import InspectorError
from inspector._model.model import Model
from inspector._views.html import findings_list, note
from inspector._widgets import notebook
from inspector._widgets.comparison_details import ComparisonDetails
from inspector._widgets.controls import Question, StaleNote, Text, button, labelled, on_change, row, set_visible, styled
from inspector._widgets.panel import Panel
from inspector._widgets.session import Session, input_types
from inspector._widgets.verdict import VERDICT_TRAITS, Verdict

if TYPE_CHECKING:
    from inspector._compare.repair import Repair
    from inspector._compare.result import Comparison


def _tolerance(field: ipywidgets.Text) -> float | None:
    try:
        value = float(field.value) if field.value.strip() else None
    except ValueError:
        value = math.nan
    if value is not None and not 0 <= value < math.inf:
        raise InspectorError(
            f"{field.description} must be a number from 0 up, such as 1e-4, not {field.value!r}. "
            "Leave both empty for a tolerance that fits each output's type and scale."
        )
    return value


class ComparisonPanel(Panel):
    _saved_parts = ("verdict",)

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        act = self._guarded
        self._repaired: Model | None = None
        self._repair = button("Repair", act(self._start_repair), tooltip="Look for edits that make the model match")
        self._undo = button("Undo repair", act(self._undo_repair))
        self._rtol, self._atol = (
            labelled(name, ipywidgets.Text(placeholder="auto", continuous_update=False), 76)
            for name in ("rtol", "atol")
        )
        for field in (self._rtol, self._atol):
            on_change(field, act(lambda _: self._judge_again()))
        self._stale, self._words, self._question = StaleNote(), Text(), Question()
        start = styled(button("Compare", act(self._start), primary=True), "oi-alone-only")
        controls = row(start, self._repair, self._undo, styled(row(self._rtol, self._atol), "oi-push"))
        self._details: ComparisonDetails | None = None
        self._set_body(controls, self._question, self._stale, styled(self._words, "oi-result"))
        session.observe(lambda _: self._attempt(self._offer_overlays), list(VERDICT_TRAITS))
        self._follow(self._show_state, *VERDICT_TRAITS)
        self._follow(self._show_details, "selected_tensor", "verdict")

    def _tolerances(self) -> dict[str, Any]:
        return {"rtol": _tolerance(self._rtol), "atol": _tolerance(self._atol)}

    def _plan(self, *, reuse: bool) -> Callable[[], Verdict]:
        """The work of comparing the model as it is now."""
        session, tolerances = self._session, self._tolerances()
        model, conditions, last = session.model, session.conditions, session.verdict
        if model is None:
            raise InspectorError("There is no model to compare. Open one first.")
        reference, against = conditions.reference, notebook.reference_name(conditions.reference)
        if reference is None:
            if not session.editor.edits:
                raise InspectorError(
                    "There is nothing to compare with. Choose a reference under Inputs, or give one: "
                    "oi.explore(model, module, inputs). Without one, an edited model is compared with its original."
                )
            reference, against = session.editor.original, "Original"
        cells_run = notebook.cells_run()
        reusable = (
            reuse
            and last is not None
            and last.comparison.model is not model
            and not session.what_changed(model, last.conditions)
            and input_types(last.comparison.model) == input_types(model)
            and last.tolerances == tolerances
            and last.cells_run == cells_run  # a cell may have changed the module in place, as module.eval() does
        )

        def work() -> Verdict:
            from inspector._compare.compare import compare  # the first picture should not wait for this

            if reusable:
                result = last.comparison.rerun(model)
            else:
                result = compare(model, reference, conditions.inputs, runtime=conditions.runtime, **tolerances)
            return Verdict(result, conditions, against, tolerances, cells_run)

        return work

    def _start(self) -> None:
        self._question.dismiss()
        self._run_task("Comparing", self._plan(reuse=True), self._diagnose)

    def _compare_now(self) -> Comparison:
        """For a cell: in its own thread, so that errors and interrupts reach it."""
        self._cancel("")
        self._wait()
        verdict = self._plan(reuse=False)()
        diagnosis = _diagnosis(verdict)
        with self._session.lock:
            self._status.message = {}
            self._show_verdict(verdict)
            self._show_diagnosis(diagnosis)
        self._wait()
        return verdict.comparison

    def _judge_again(self) -> None:
        tolerances, last = self._tolerances(), self._session.verdict
        if last is not None and not last.outdated_by(self._session):
            self._run_task(
                "Judging",
                lambda: replace(last.of(last.comparison.with_tolerance(**tolerances)), tolerances=tolerances),
                self._diagnose,
            )

    def _diagnose(self, verdict: Verdict) -> None:
        self._show_verdict(verdict)
        self._run_task("Looking for the cause", lambda: _diagnosis(verdict), self._show_diagnosis)
        if verdict.tolerances != self._tolerances():  # typed while the model ran
            self._judge_again()

    def _show_verdict(self, verdict: Verdict) -> None:
        with self._session.hold_trait_notifications():
            self._session.verdict, self._session.comparison = verdict, None

    def _show_diagnosis(self, verdict: Verdict) -> None:
        session, result = self._session, verdict.comparison
        with session.hold_trait_notifications():
            session.verdict, session.comparison = verdict, result
            if not verdict.outdated_by(session):
                self._select_culprit(result)
        if "Error" in session.overlays and result.verdict != "match":
            session.overlay = "Error"

    def _offer_overlays(self) -> None:
        """They last as long as the verdict holds, and come back with it after an undo."""
        verdict = self._session.verdict
        if verdict is None or verdict.layers is None or verdict.outdated_by(self._session):
            self._session.drop_overlay("Error")
            self._session.drop_overlay("NaN")
            return
        bad = verdict.layers[verdict.layers["status"] == "nonfinite"]  # a mask's -inf is healthy
        counts = (bad["nan"] + bad["inf"]).groupby(bad["node"]).sum()
        counts.attrs = {"combine": "sum", "unit": "count"}
        self._session.offer_overlay("NaN", counts)
        self._session.offer_overlay("Error", verdict.comparison._overlay())

    def _select_culprit(self, result: Comparison) -> None:
        session = self._session
        if result.culprit is not None:
            session.selected = result.culprit
            made = session.model._document.node(result.culprit).outputs
            session.selected_tensor = session.selected_tensor if session.selected_tensor in made else made[0]

    def _show_state(self) -> None:
        session, verdict = self._session, self._session.verdict
        outdated = verdict.outdated_by(session) if verdict else ""
        self._stale.mark(bool(outdated), f"{outdated} since. Press Compare.")
        if outdated:  # so is what a repair said
            self._question.dismiss()
            self._status.message = {}
        set_visible(self._undo, self._repaired is session.model)
        self._repair.disabled = not verdict or bool(outdated) or verdict.comparison.verdict == "match"
        self._repair.button_style = "" if self._repair.disabled else "primary"
        if verdict is None:
            self._words.set(note("Compare runs the model beside its reference, and names the node where they part."))
            return
        findings = [f for f in verdict.comparison.findings if f.message not in verdict.words] if verdict.words else []
        against = note("No reference is chosen, so this is against the model before its edits.")
        self._words.set(verdict.html(), against if verdict.against == "Original" else "", findings_list(findings))

    def _show_details(self) -> None:
        if self._details is None and self._session.verdict is not None:
            self._details = ComparisonDetails(self)
            self._set_body(*self._body, self._details)
        if self._details is not None:
            self._details.show(self._session.verdict, self._session.selected_tensor)

    def _start_repair(self) -> None:
        from inspector._compare.repair import repair

        verdict = self._session.verdict
        self._run_task("Repairing", lambda: repair(verdict.comparison), lambda found: self._offer(verdict, found))

    def _offer(self, verdict: Verdict, found: Repair) -> None:
        if found.fixed:
            self._apply(verdict, found)
        elif found.edits:
            self._question.ask(_account(found), "Apply these edits", self._guarded(lambda: self._apply(verdict, found)))
        else:
            self._say(found.summary, "warning")

    def _apply(self, verdict: Verdict, found: Repair) -> None:
        if reason := verdict.outdated_by(self._session):
            raise InspectorError(f"{reason} during the repair, so it was not applied. Compare, and repair again.")
        if found.edits:
            self._session.editor.apply(found.edits)
            self._repaired = model = self._session.model
            self._show_state()
            self._run_task("Comparing", lambda: verdict.of(found.comparison.rerun(model)), self._diagnose)
        self._say(_account(found), "good" if found.fixed else "warning")

    def _undo_repair(self) -> None:
        if self._repaired is self._session.model:
            self._session.editor.undo()
            self._start()


def _account(found: Repair, limit: int = 6) -> str:
    rest = [f"and {len(found.edits) - limit:,} more edits"] * (len(found.edits) > limit)
    return "\n".join([found.summary, *map(repr, found.edits[:limit]), *rest])


def _diagnosis(verdict: Verdict) -> Verdict:
    """The culprit and the cause are worked out on first use, which must not be in a click."""
    result = verdict.comparison
    result.cause, result.findings  # noqa: B018
    return replace(verdict, words=result.summary, layers=result.layers())
