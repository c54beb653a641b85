"""The edits so far: undo and redo, what they did to the outputs and the graph, and the script and the recipe."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from inspector._edit.diff import Diff, diff
from inspector._edit.recipe import load_recipe
from inspector._files.atomic import write_atomically
from inspector._files.frames import frame
from inspector._views.html import tag
from inspector._widgets.controls import Question, StaleNote, Text, button, column, row, set_visible, styled
from inspector._widgets.panel import Panel
from inspector._widgets.paths import path_field, typed_path
from inspector._widgets.session import Session
from inspector._widgets.table import Table
from inspector._widgets.verdict import TONES

_LONGEST_LINE = 300  # of a script on display; arrays and models make far longer ones


class HistoryPanel(Panel):
    """`result` is the `oi.drift` or `oi.diff` result on display."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.result: Any = None
        self._steps = Table(page_size=6, tones={"undone": "plain"}, wrap=("edit",), empty="No edits yet.")
        self._undo = button("Undo", self._guarded(lambda: session.editor.undo()))
        self._redo = button("Redo", self._guarded(lambda: session.editor.redo()))
        self._drift = button(
            "Measure drift",
            self._guarded(self._measure),
            primary=True,
            tooltip="How far have the outputs moved from the original, and from the reference?",
        )
        self._other = path_field("Diff against", (".onnx",))
        self._other.placeholder = "The original, or type a file"
        self._file, self._question = path_field("Recipe or script", (".json", ".py")), Question()
        self._file.value = "edits.json"
        self._stale, self._summary, self._script = StaleNote(), Text(), Text()
        self._details = Table(
            on_select=self._guarded(self._select),
            page_size=8,
            formats={"top1_agreement": "{:.0%}".format},
            tones=TONES,
            wrap=("before", "after"),
            show_index=False,
        )
        self._script_button = button("Show script", self._guarded(self._toggle_script))
        self._set_body(
            self._steps,
            row(self._undo, self._redo, self._script_button),
            self._script,
            styled(row(self._drift, self._other, button("Diff", self._guarded(self._diff))), "oi-ruled"),
            self._stale,
            styled(column(self._summary, self._details), "oi-result"),
            styled(
                row(
                    self._file,
                    button("Save recipe", self._guarded(lambda: self._save(".json"))),
                    button("Save script", self._guarded(lambda: self._save(".py"))),
                    button("Apply recipe", self._guarded(self._replay)),
                ),
                "oi-ruled",
            ),
            self._question,
        )
        self._shown_for: object = None  # the model that `result` is about
        set_visible(self._details, False)
        self._follow(self._refresh, "model")

    def _refresh(self) -> None:
        editor = self._session.editor
        steps = [(step, None) for step in editor._steps] + [(step, "undone") for step in editor._undone]
        rows = [(number, "; ".join(map(repr, step)), state) for number, (step, state) in enumerate(steps, 1)]
        table = frame(rows, ("step", "edit", "state"))
        self._steps.set_frame(table if editor._undone else table[["edit"]])
        self._steps.selected = len(editor._steps) or None
        self._undo.disabled, self._redo.disabled = not editor._steps, not editor._undone
        self._stale.mark(self.result is not None and self._shown_for is not self._session.model)
        self._show_script("")

    def _show(self, result: Any, model: object) -> None:
        self.result, self._shown_for = result, model
        table = result.to_frame()
        self._summary.set(tag("div", result.summary, style="white-space:pre-wrap"))
        self._details.set_frame(table.reset_index())
        set_visible(self._details, len(table) > 0)
        self._stale.mark(model is not self._session.model)
        if isinstance(result, Diff) and model is self._session.model and len(overlay := result._overlay()):
            self._session.show_overlay("Differences", overlay)

    def _measure(self) -> None:
        from inspector._compare.drift import drift

        session, model = self._session, self._session.model
        editor, reference, inputs, runtime = session.editor, session.reference, session.inputs, session.runtime

        def work() -> Any:
            result = drift(editor, reference, inputs, runtime=runtime)
            _ = result.summary  # may diagnose, which is long work too
            return result

        self._run_task("Measuring the drift", work, lambda result: self._show(result, model))

    def _diff(self) -> None:
        model = self._session.model
        other = typed_path(self._other) if self._other.value.strip() else self._session.editor.original
        self._run_task("Comparing the graphs", lambda: diff(other, model), lambda result: self._show(result, model))

    def _select(self, number: int) -> None:
        node = self.result.findings[number].node if isinstance(self.result, Diff) else None
        if node in self._session.model._document.nodes:
            self._session.selected = node

    def _toggle_script(self) -> None:
        if self._script.value:
            self._show_script("")
        else:
            self._run_task("Writing the script", self._session.editor.to_script, self._show_script)

    def _show_script(self, script: str) -> None:
        lines = (
            line if len(line) <= _LONGEST_LINE else f"{line[:60]}…  # cut here: use Save script"
            for line in script.splitlines()
        )
        self._script.set(tag("pre", "\n".join(lines), class_="oi-script") if script else "")
        self._script_button.description = self._script_button.tooltip = "Hide script" if script else "Show script"

    def _save(self, suffix: str) -> None:
        editor, path = self._session.editor, typed_path(self._file).with_suffix(suffix)

        def write() -> Path:
            return editor.save_recipe(path) if suffix == ".json" else write_atomically(path, editor.to_script())

        def start() -> None:
            self._run_task("Saving", write, lambda saved: self._say(f"Saved {saved}."))

        self._question.before_writing(path, self._guarded(start))

    def _replay(self) -> None:
        editor, path = self._session.editor, typed_path(self._file)
        done = f"Applied {path.name}, as one step."
        self._run_task("Applying the recipe", lambda: editor.apply(load_recipe(path)), lambda _: self._say(done))
