"""The findings of `oi.lint`: see the node, apply a fix, undo."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import ipywidgets

from inspector._core.edits import Edit
from inspector._core.findings import Finding
from inspector._files.frames import frame
from inspector._lint.lint import lint
from inspector._lint.result import Lint
from inspector._lint.targets.reading import builtin_names
from inspector._views.html import findings_list, note, paragraph, tag
from inspector._views.overlay import findings_overlay
from inspector._widgets.controls import StaleNote, Text, button, labelled, on_change, row, set_visible, styled
from inspector._widgets.panel import Panel
from inspector._widgets.paths import path_field, typed_path
from inspector._widgets.session import Session
from inspector._widgets.table import Table

_OWN_FILE = "file"
_SAFE = "A fix is safe if it was measured to leave the outputs as they are, but for rounding"
_EFFECTS = {False: "safe", True: "changes outputs", None: "not measured"}
_TONES = {"error": "bad", "warning": "warning", "info": "info"}
_TONES |= {"safe": "good", "changes outputs": "warning", "not measured": "plain"}


class FindingsPanel(Panel):
    """`result` is the `oi.lint` result on display. It is made again after each edit, while the panel is in sight."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.result: Lint | None = None
        options = [("none", ""), *((name, name) for name in builtin_names()), ("a file…", _OWN_FILE)]
        self._target = labelled("Target", ipywidgets.Dropdown(options=options), 130)
        self._path = path_field("File", (".toml",))
        self._fix_all = button("Apply all safe fixes", self._guarded(self._apply_safe), tooltip=_SAFE)
        self._undo = button("Undo", self._guarded(lambda: session.editor.undo()), tooltip="Undo the last edit")
        self._fix = button("Apply this fix", self._guarded(self._apply_selected), primary=True)
        self._summary, self._stale, self._detail, self._notes = Text(), StaleNote(), Text(), Text(muted=True)
        hints = {"fix": _SAFE}
        self._table = Table(
            on_select=self._guarded(self._select), page_size=8, tones=_TONES, hints=hints, show_index=False, empty=""
        )
        on_change(self._target, self._guarded(lambda _: self._check()))
        on_change(self._path, self._guarded(lambda _: self._check() if self._own_file() else None))
        self._set_body(
            row(self._target, self._path, self._fix_all, self._undo),
            self._stale,
            styled(self._summary, "oi-result"),
            styled(self._table, "oi-result"),
            self._detail,
            row(self._fix),
            self._notes,
        )
        self._refresh()
        self._follow(self._check, "model", "inputs", "runtime")

    def _own_file(self) -> Path | None:
        """The target file, once its whole name has been typed."""
        return typed_path(self._path) if self._path.value.strip('" ').lower().endswith(".toml") else None

    def _check(self) -> None:
        model, inputs, runtime = self._session.model, self._session.inputs, self._session.runtime
        target = self._own_file() if self._target.value == _OWN_FILE else self._target.value or None
        self._refresh()

        def measure(quick: Lint) -> None:
            self._show(quick)
            if any(finding.fix for finding in quick.findings):
                work = lambda: lint(model, target=target, inputs=inputs, runtime=runtime)  # noqa: E731
                self._run_task("Measuring the fixes", work, self._show)

        # The findings come at once; what their fixes do takes a run of the model.
        self._run_task("Checking the model", lambda: lint(model, target=target, measure=False), measure)

    def _show(self, result: Lint) -> None:
        chosen = self._chosen()
        self.result = result
        ops = {name: node.op for name, node in result.model._document.nodes.items()}
        rows = [
            (number, f.severity, f.rule, ops.get(f.node or ""), f.node, _EFFECTS[f.changes_outputs] if f.fix else None)
            for number, f in enumerate(result.findings)
        ]
        self._table.set_frame(frame(rows, ("finding", "severity", "rule", "op", "node", "fix")))
        keys = [(found.rule, found.node) for found in result.findings]
        key = chosen and (chosen.rule, chosen.node)
        self._table.selected = keys.index(key) if key in keys else 0 if keys else None
        self._summary.set(tag("b", result.summary))
        self._notes.set(*map(paragraph, result.notes))
        if result.model is self._session.model and any(node for _, node in keys):
            self._session.offer_overlay("Findings", findings_overlay(result.findings))
        self._refresh()

    def _chosen(self) -> Finding | None:
        number = self._table.selected
        return self.result.findings[number] if self.result and number is not None else None

    def _refresh(self) -> None:
        result, chosen, editor = self.result, self._chosen(), self._session.editor
        is_current = result is not None and result.model is self._session.model
        self._stale.mark(result is not None and not is_current, "The model has changed, and is being checked again.")
        self._fix_all.disabled = not (is_current and result and result.safe_fixes)
        self._undo.disabled = not (editor and editor.edits)
        self._fix.disabled = not is_current
        set_visible(self._fix, bool(chosen and chosen.fix))
        set_visible(self._table, bool(result and result.findings))
        set_visible(self._path, self._target.value == _OWN_FILE)
        calls = [note(tag("code", f"editor.{edit!r}")) for edit in chosen.fix] if chosen else []
        self._detail.set(findings_list([chosen] if chosen else []), *calls)

    def _select(self, _number: int) -> None:
        chosen = self._chosen()
        if chosen and chosen.node in self._session.model._document.nodes:
            self._session.selected = chosen.node
        self._refresh()

    def _apply(self, edits: Sequence[Edit], done: str) -> None:
        self._session.editor.apply(edits)
        self._say(done)

    def _apply_selected(self) -> None:
        if chosen := self._chosen():
            self._apply(
                chosen.fix, f"Applied the fix for {chosen.rule}" + (f" at {chosen.node}." if chosen.node else ".")
            )

    def _apply_safe(self) -> None:
        if self.result:
            self._apply(self.result.safe_fixes, "Applied all safe fixes, as one step.")
