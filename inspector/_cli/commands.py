"""The commands. Each calls the library, and says how to show what came back."""

import os
import textwrap
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import inspector as oi
from inspector._cli.scripts import resolved_reference
from inspector._cli.terminal import CANNOT_RUN, FINE, FOUND, Outcome, paragraphs, records, table
from inspector._cli.values import given_edits, given_inputs, given_runtime, opened_model
from inspector._compare.measure.outputs import MAIN_COLUMNS
from inspector._core.errors import Cancelled, InspectorError
from inspector._core.findings import SEVERITIES, Finding
from inspector._files.atomic import check_target, user_path, write_atomically
from inspector._files.frames import frame, write_csv
from inspector._graph.types import STRIDES_NOTE

_VERDICT_CODES = {"match": FINE, "mismatch": FOUND, "nonfinite": FOUND, "error": CANNOT_RUN}


def show(options: Namespace) -> Outcome:
    model = opened_model(options)
    lists = {}
    if options.nodes is not None:
        lists["node_table"] = model.nodes(op=options.nodes or None)
    if options.tensors:
        lists["tensor_table"] = model.tensors()
    saved = _Saved(drawing=options.draw and oi.draw(model).save(options.draw))

    def text() -> str:
        operators = table(frame(model.to_dict()["operators"].items(), ("operator", "nodes")), options.rows)
        narrowed = (rows.drop(columns=["module", "inputs", "producer"], errors="ignore") for rows in lists.values())
        tables = [table(rows) or "There is no such node." for rows in narrowed] or [operators]
        return paragraphs(repr(model), *tables, options.tensors and STRIDES_NOTE, saved)

    def facts() -> dict[str, Any]:
        return model.to_dict() | {name: records(listed) for name, listed in lists.items()} | saved.facts

    return Outcome(text, facts, _code(model.findings, "error"))


def lint(options: Namespace) -> Outcome:
    _check_places(options.fix)
    if options.fix and options.no_run:
        raise InspectorError("--fix applies the fixes that a run shows to be safe, so it cannot go with --no-run.")
    result = oi.lint(
        opened_model(options),
        target=options.target,
        inputs=given_inputs(options),
        measure=not options.no_run,
        ignore=options.ignore or (),
        runtime=given_runtime(options),
    )
    saved = _Saved()
    if options.fix:
        editor = oi.Editor(result.model)
        editor.apply(result.safe_fixes)
        saved = _Saved(model=editor.save(options.fix))
    return Outcome(
        lambda: paragraphs(*_findings(result.findings, options.rows), *result.notes, result.summary, saved),
        lambda: result.to_dict() | saved.facts,
        _code(result.findings, options.fail_on),
    )


def compare(options: Namespace) -> Outcome:
    _check_places(options.repair)
    model, settings = opened_model(options), _comparing(options)
    result = oi.compare(model, **settings, **({"memory": options.memory} if options.memory else {}))
    faulty = result.verdict != "match"
    repair = oi.repair(result) if options.repair and faulty else None
    if options.reproducer and faulty:
        result.save_reproducer(options.reproducer)
    saved = _Saved(
        model=repair is not None and repair.fixed and repair.model.save(options.repair),
        reproducer=options.reproducer and faulty and user_path(options.reproducer),
    )

    def text() -> str:
        layers = options.layers and table(result.layers())
        outputs = table(result.outputs().filter(MAIN_COLUMNS))
        return paragraphs(repr(result), outputs, layers, repair and repair.summary, saved)

    def facts() -> dict[str, Any]:
        layers = {"layers": records(result.layers())} if options.layers else {}
        return result.to_dict() | layers | ({"repair": repair} if repair else {}) | saved.facts

    return Outcome(text, facts, _VERDICT_CODES[result.verdict])


def edit(options: Namespace) -> Outcome:
    if not options.steps:
        raise InspectorError("There is nothing to do. Give --set NODE NAME=VALUE, --do CALL or --recipe FILE.")
    _check_places(options.output, options.save_recipe, options.save_script)
    editor, inputs, runtime = oi.Editor(opened_model(options)), given_inputs(options), given_runtime(options)
    for kind, value in options.steps:
        edits = given_edits(kind, value, editor.model)
        if kind == "recipe":
            editor.apply(edits)
        else:  # as in Python: unlike a recipe's step, one that has nothing to do is a mistake
            editor._edit(edits[0].method, edits[0].args, edits[0].options)
    drift, movement = None, ""
    if not options.no_run:
        try:
            drift = oi.drift(editor, inputs=inputs, runtime=runtime)
            movement = drift.summary
        except Cancelled:
            raise
        except InspectorError as error:  # a model that is being mended may not run yet
            movement = f"The change in the outputs was not measured. {error}"
    saved = _Saved(
        model=options.output and editor.save(options.output),
        recipe=options.save_recipe and editor.save_recipe(options.save_recipe),
        script=options.save_script and write_atomically(options.save_script, editor.to_script()),
    )
    steps = "\n".join(f"{number}. {step!r}" for number, step in enumerate(editor.edits, 1))
    return Outcome(
        lambda: paragraphs(steps, movement, saved, not options.output and "The model was not saved: give -o OUT."),
        lambda: {"edits": editor.edits, "summary": movement, "drift": drift} | saved.facts,
    )


def diff(options: Namespace) -> Outcome:
    result = oi.diff(opened_model(options), opened_model(options, options.other))
    code = FOUND if result else FINE
    return Outcome(lambda: paragraphs(result.summary, table(result.to_frame(), options.rows)), result.to_dict, code)


def profile(options: Namespace) -> Outcome:
    _check_places(options.csv)
    result = oi.profile(opened_model(options), given_inputs(options), runtime=given_runtime(options), runs=options.runs)
    rows = result.to_frame(by=options.by).sort_values("seconds", ascending=False)
    saved = _Saved(table=options.csv and write_csv(rows, options.csv))
    shown = rows.drop(columns=["module", "kernel", "spread", "flops", "bytes"], errors="ignore")
    return Outcome(
        lambda: paragraphs(repr(result), table(shown, options.rows), saved), lambda: result.to_dict() | saved.facts
    )


def memory(options: Namespace) -> Outcome:
    plan = oi.plan_memory(opened_model(options), given_inputs(options))
    saved = _Saved(table=options.csv and write_csv(plan.to_frame(), options.csv))
    alive = plan.at_peak().drop(columns="producer")
    return Outcome(
        lambda: paragraphs(repr(plan), f"Alive at the peak:\n{table(alive, options.rows)}", saved),
        lambda: plan.to_dict() | saved.facts,
    )


def report(options: Namespace) -> Outcome:
    path = options.output or f"{Path(options.model).stem}.report.html"
    _check_places(path)
    model = opened_model(options)
    if os.path.exists(path) and os.path.samefile(path, user_path(options.model)):
        raise InspectorError(f"{path} is the model itself. Give the report a name of its own, ending in .html.")
    result = oi.report(model, target=options.target, **_comparing(options))
    saved = _Saved(report=result.save(path))
    code = _code(result.findings, "warning") if result.comparison is None else _VERDICT_CODES[result.comparison.verdict]
    return Outcome(lambda: paragraphs(repr(result), saved), lambda: result.to_dict() | saved.facts, code)


def _comparing(options: Namespace) -> dict[str, Any]:
    inputs, runtime = given_inputs(options), given_runtime(options)
    reference, its_inputs = resolved_reference(options.reference) if options.reference else (None, None)
    inputs = its_inputs if inputs is None else inputs
    return {"reference": reference, "inputs": inputs, "rtol": options.rtol, "atol": options.atol, "runtime": runtime}


def _check_places(*paths: str | None) -> None:
    """Refuse a bad place for a result before the long work, not after."""
    for path in filter(None, paths):
        check_target(user_path(path))


def _code(findings: Sequence[Finding], least: str) -> int:
    failing = SEVERITIES[: SEVERITIES.index(least) + 1]
    return FOUND if any(finding.severity in failing for finding in findings) else FINE


def _findings(findings: Sequence[Finding], per_rule: int) -> list[str]:
    counts: Counter[str] = Counter()
    texts = []
    for finding in findings:
        counts[finding.rule] += 1
        if per_rule <= 0 or counts[finding.rule] <= per_rule:
            fix = "".join(f"\nfix: {step!r}" for step in finding.fix)
            texts.append(f"{finding.severity} [{finding.rule}]\n{textwrap.indent(finding.message + fix, '  ')}")
    hidden = len(findings) - len(texts)
    return [*texts, f"and {hidden:,} more (--rows 0 shows all)"] if hidden else texts


class _Saved:
    """The files that a command wrote, by what they hold."""

    def __init__(self, **paths: object) -> None:
        self._paths = {kind: path for kind, path in paths.items() if path}
        self.facts: dict[str, Any] = {"saved": self._paths} if self._paths else {}

    def __str__(self) -> str:
        return "\n".join(f"Saved the {kind} as {path}" for kind, path in self._paths.items())
