"""Compare, see where and why the model differs, and repair it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import ipywidgets

from inspector._graph.errors import InspectorError
from inspector._graph.types import STRIDES_NOTE, shape_text
from inspector._model.model import Model
from inspector._views.html import findings_list, note, tag
from inspector._widgets import notebook
from inspector._widgets.controls import (
    Question,
    StaleNote,
    Text,
    button,
    column,
    labelled,
    on_change,
    row,
    set_visible,
    styled,
)
from inspector._widgets.panel import Panel
from inspector._widgets.plot import Plot
from inspector._widgets.session import Session
from inspector._widgets.table import Table
from inspector._widgets.tabs import Tabs
from inspector._widgets.verdict import TONES, VERDICT_TRAITS, Verdict
from inspector._widgets.viewer import Viewer

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from inspector._compare.repair import Repair
    from inspector._compare.result import Comparison

_OUTPUT_COLUMNS = {
    "status": "status",
    "max_error": "max error",
    "mean_error": "mean error",
    "cosine": "cosine",
    "over_tolerance": "over",
    "min_atol": "min atol",
    "min_rtol": "min rtol",
    "top1_agreement": "top-1",
    "top5_agreement": "top-5",
}
_LAYER_COLUMNS = ["op", "status", "error", "max_error", "nan", "inf", "source"]
_HINTS = {
    "over": "How many values are over the tolerance",
    "min atol": "The smallest absolute tolerance that passes alone",
    "min rtol": "The smallest relative tolerance that passes alone",
    "top-1": "How often both rank the same class first",
    "top-5": "The share of the reference's five best classes that are among the model's five best",
    "error": "The size of the difference, relative to the tensor's",
    "source": "The line of PyTorch code that made the paired tensor",
}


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
        act = self.guarded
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
        pick = act(session.select_tensor)
        percent = dict.fromkeys(("top-1", "top-5"), "{:.0%}".format)
        formats = {"cosine": "{:.6f}".format, **percent}
        self._outputs = Table(on_select=pick, page_size=6, tones=TONES, hints=_HINTS, formats=formats)
        self._layer_table = Table(on_select=pick, page_size=6, tones=TONES, hints=_HINTS, empty="No layers to show.")
        self._depth, self._pairing, self._viewer = Plot(act(self._pick_by_depth)), Text(muted=True), Viewer(self)
        self._tables = Tabs({"Outputs": self._outputs, "Layers": column(self._depth, self._layer_table, self._pairing)})
        self._tables.observe(lambda _: self._attempt(self._draw_depth), "selected_index")
        self._details = styled(column(styled(self._tables, "oi-subtabs"), self._viewer), "oi-result")
        start = styled(button("Compare", act(self._start), primary=True), "oi-alone-only")
        controls = row(start, self._repair, self._undo, styled(row(self._rtol, self._atol), "oi-push"))
        self.set_body(controls, self._question, self._stale, styled(self._words, "oi-result"), self._details)
        self.follow(self._show_state, *VERDICT_TRAITS)
        self.follow(self._show_tensor, "selected_tensor", "comparison")

    def _tolerances(self) -> dict[str, float | None]:
        return {"rtol": _tolerance(self._rtol), "atol": _tolerance(self._atol)}

    def _plan(self, *, reuse: bool) -> Callable[[], Verdict]:
        """The work of comparing the model as it is now."""
        session, tolerances = self.session, self._tolerances()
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
        # A cell may have changed the module in place, as module.eval() does. Then it has to run again.
        cells_run = notebook.cells_run()
        only_edited = last and last.comparison.model is not model and not session.what_changed(model, last.conditions)
        reusable = reuse and only_edited and (cells_run, tolerances) == (last.cells_run, last.tolerances)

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
        self.run_task("Comparing", self._plan(reuse=True), self._diagnose)

    def _compare_now(self) -> Comparison:
        """For a cell: in its own thread, so that errors and interrupts reach it."""
        self._cancel("")
        self._wait()
        verdict = self._plan(reuse=False)()
        diagnosis = _diagnosis(verdict)
        with self.session.lock:
            self._status.message = {}
            self._show_verdict(verdict)
            self._show_diagnosis(diagnosis)
        self._wait()
        return verdict.comparison

    def _judge_again(self) -> None:
        tolerances, last = self._tolerances(), self.session.verdict
        if last is not None and not last.outdated_by(self.session):
            self.run_task(
                "Judging",
                lambda: replace(last.of(last.comparison.with_tolerance(**tolerances)), tolerances=tolerances),
                self._diagnose,
            )

    def _diagnose(self, verdict: Verdict) -> None:
        self._show_verdict(verdict)
        self.run_task("Looking for the cause", lambda: _diagnosis(verdict), self._show_diagnosis)

    def _show_verdict(self, verdict: Verdict) -> None:
        outputs = verdict.comparison.outputs()[list(_OUTPUT_COLUMNS)].rename(columns=_OUTPUT_COLUMNS)
        self._outputs.set_frame(outputs.dropna(axis="columns", how="all"))
        self._layer_table.set_frame(None)
        self._depth.clear()
        with self.session.hold_trait_notifications():
            self.session.verdict, self.session.comparison = verdict, None

    def _show_diagnosis(self, verdict: Verdict) -> None:
        session, result, layers = self.session, verdict.comparison, verdict.layers
        assert layers is not None
        self._layer_table.set_frame(layers[_LAYER_COLUMNS].dropna(axis="columns", how="all"))
        with session.hold_trait_notifications():
            session.verdict, session.comparison = verdict, result
            if not verdict.outdated_by(session):
                self._colour_graph(result, layers)
                self._select_culprit(result)

    def _colour_graph(self, result: Comparison, layers: pd.DataFrame) -> None:
        counts = (layers["nan"].fillna(0) + layers["inf"].fillna(0)).groupby(layers["node"]).sum().rename("NaN and Inf")
        counts.attrs = {"combine": "sum", "unit": "count"}
        self.session.offer_overlay("NaN", counts[counts > 0])
        show = self.session.offer_overlay if result.verdict == "match" else self.session.show_overlay
        show("Error", result._overlay())

    def _select_culprit(self, result: Comparison) -> None:
        session = self.session
        if result.culprit is not None:
            session.selected = result.culprit
            made = session.model._document.node(result.culprit).outputs
            session.selected_tensor = session.selected_tensor if session.selected_tensor in made else made[0]

    def _show_state(self) -> None:
        session, verdict = self.session, self.session.verdict
        outdated = verdict.outdated_by(session) if verdict else ""
        self._stale.mark(bool(outdated), f"{outdated} since. Press Compare.")
        if outdated:
            self._question.dismiss()
        set_visible(self._details, verdict is not None)
        set_visible(self._undo, self._repaired is session.model)
        self._repair.disabled = not verdict or bool(outdated) or verdict.comparison.verdict == "match"
        if verdict is None:
            self._words.set(note("Compare runs the model beside its reference, and names the node where they part."))
            return
        findings = [f for f in verdict.comparison.findings if f.message not in verdict.words] if verdict.words else []
        against = note("No reference is chosen, so this is against the model before its edits.")
        self._words.set(verdict.html(), against if verdict.against == "Original" else "", findings_list(findings))

    def _show_tensor(self) -> None:
        verdict, name = self.session.verdict, self.session.selected_tensor
        if verdict is None or not verdict.words:
            self._viewer.explain()
            return
        if name is None or not verdict.has_values(name):
            outputs = verdict.comparison.outputs()
            present = outputs[outputs["status"] != "missing"]
            name = next(iter([*present.index[present["status"] != "match"], *present.index]), None)
        self._outputs.selected = self._layer_table.selected = name
        self._describe_pairing(verdict, name)
        self._draw_depth()
        if name is None:
            self._viewer.explain()
        else:
            self._viewer.load(name, lambda: verdict.comparison.values(name), verdict.against)

    def _describe_pairing(self, verdict: Verdict, name: str | None) -> None:
        layer = verdict.layer(name)
        if layer is None:
            self._pairing.set()
        elif layer["status"] == "unpaired":
            self._pairing.set("The selected tensor has no twin in the reference, so it neither passes nor fails.")
        else:
            strides = layer["reference_strides"]
            facts = [layer["reference_op"], layer["module"], layer["source"]]
            known = [fact for fact in facts if isinstance(fact, str) and fact]
            known += [f"strides there {shape_text(strides)}"] if isinstance(strides, tuple) else []
            self._pairing.set(tag("span", "Paired with ", " · ".join(known), title=STRIDES_NOTE) if known else "")

    def _draw_depth(self) -> None:
        verdict = self.session.verdict
        if verdict is None or verdict.layers is None or verdict.layers.empty or self._tables.current != "Layers":
            return
        layer = verdict.layer(self._layer_table.selected)

        def paint(figure: Figure) -> None:
            ax = verdict.comparison.plot(figure.subplots())
            if layer is not None:
                ax.axvline(layer["depth"], color="black", linewidth=0.8, linestyle=":")

        self._depth.draw(paint, height=190)

    def _pick_by_depth(self, ax: Any, depth: float, error: float) -> None:
        layers = self.session.verdict.layers
        drawn = layers[layers["status"] != "unpaired"]
        if not drawn.empty:
            errors = drawn["error"].astype(float).fillna(math.inf).clip(*ax.get_ylim())
            points = ax.transData.transform(list(zip(drawn["depth"], errors))) - ax.transData.transform((depth, error))
            self.session.select_tensor(drawn.index[(points**2).sum(axis=1).argmin()])

    def _start_repair(self) -> None:
        from inspector._compare.repair import repair

        verdict = self.session.verdict
        self.run_task("Repairing", lambda: repair(verdict.comparison), lambda found: self._offer(verdict, found))

    def _offer(self, verdict: Verdict, found: Repair) -> None:
        if found.fixed:
            self._apply(verdict, found)
        elif found.edits:
            self._question.ask(found.summary, "Apply these edits", self.guarded(lambda: self._apply(verdict, found)))
        else:
            self.say(found.summary, "warning")

    def _apply(self, verdict: Verdict, found: Repair) -> None:
        if reason := verdict.outdated_by(self.session):
            raise InspectorError(f"{reason} during the repair, so it was not applied. Compare, and repair again.")
        if found.edits:
            self.session.editor.apply(found.edits)
            self._repaired = model = self.session.model
            self._show_state()
            self.run_task("Comparing", lambda: verdict.of(found.comparison.rerun(model)), self._diagnose)
        self.say(found.summary, "good" if found.fixed else "warning")

    def _undo_repair(self) -> None:
        if self._repaired is self.session.model:
            self.session.editor.undo()
            self._start()


def _diagnosis(verdict: Verdict) -> Verdict:
    """The culprit and the cause are worked out on first use, which must not be in a click."""
    result = verdict.comparison
    result.cause, result.findings  # noqa: B018
    return replace(verdict, words=result.summary, layers=result.layers())
