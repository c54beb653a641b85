"""The commands that measure what less precision costs, and win it back."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import inspector as oi
from inspector._cli.saving import Saved
from inspector._cli.scripts import resolved_function, resolved_reference, script_path
from inspector._cli.terminal import FINE, FOUND, Outcome, code_for, paragraphs, table
from inspector._cli.values import given_runtime, given_samples, is_one_sample, opened_model
from inspector._compare.sweep import sample_files
from inspector._core.errors import InspectorError, listing
from inspector._model.model import Model
from inspector._runtime.arrays import opened


def evaluate(model: Model, options: Namespace) -> Outcome:
    result = oi.evaluate(model, *_original_samples_and_metric(options), runtime=given_runtime(options))
    limit = options.max_drop
    is_past = limit is not None and not result.drop <= limit
    verdict = limit is not None and f"The drop is {'past' if is_past else 'within'} the limit of {limit:g}."
    return Outcome(
        lambda: paragraphs(repr(result), verdict, table(result.outputs(), options.rows)),
        lambda: result.to_dict() | ({} if limit is None else {"max_drop": limit, "met": not is_past}),
        FOUND if is_past else code_for(result.findings, "error"),
    )


def recover(model: Model, options: Namespace) -> Outcome:
    settings = {"max_drop": options.max_drop, "without": options.without or (), "runtime": given_runtime(options)}
    result = oi.recover(model, *_original_samples_and_metric(options), **settings)
    editor = oi.Editor(model)
    editor.apply(result.edits if options.save_recipe else ())
    saved = Saved(
        model=options.output and result.model.save(options.output),
        recipe=options.save_recipe and editor.save_recipe(options.save_recipe),
    )

    def text() -> str:
        layers = table(result.to_frame().drop(columns="detail"), options.rows)
        unsaved = result.edits and not options.output and "The model was not saved: give -o OUT."
        return paragraphs(repr(result), layers, table(result.models(), options.rows), saved, unsaved)

    return Outcome(text, lambda: result.to_dict() | saved.facts, FINE if result.met else FOUND)


def _original_samples_and_metric(options: Namespace) -> tuple[Any, Any, Any]:
    samples, metric = given_samples(options), options.metric
    if samples is None:
        raise InspectorError("Real samples are needed. Give --samples FOLDER, or --samples file.py:function.")
    is_labelled = metric is not None and (metric == "accuracy" or script_path(metric) is not None)
    if is_labelled:
        metric = _top1_accuracy if metric == "accuracy" else resolved_function(metric, "metric")
    if isinstance(samples, Path):
        paths = [samples] if is_one_sample(samples) else sample_files(samples)
        samples = _SampleFiles(paths, options.label if is_labelled else None)
    is_script = script_path(options.original) is not None
    original = resolved_reference(options.original)[0] if is_script else opened_model(options, options.original)
    return original, samples, metric


class _SampleFiles:
    """Samples that are read one at a time. Unlike a generator it has a length, for the progress bar."""

    def __init__(self, paths: list[Path], label: str | None) -> None:
        self._paths, self._label = paths, label

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[Any]:
        for path in self._paths:
            yield opened(path) if self._label is None else _with_label(opened(path), self._label, path)


def _with_label(arrays: Any, label: str, path: Path) -> tuple[dict[str, Any], Any]:
    if not isinstance(arrays, Mapping) or label not in arrays:
        holds = f"It has {listing(arrays)}" if isinstance(arrays, Mapping) else "It has no named arrays"
        raise InspectorError(
            f"The metric needs a label, and {path} has no array {label!r}. {holds}. "
            "Save each sample with np.savez, and name the label's array with --label."
        )
    return {name: value for name, value in arrays.items() if name != label}, arrays[label]


def _top1_accuracy(outputs: list[np.ndarray], label: Any) -> float:
    choices, classes = outputs[0].argmax(-1), np.asarray(label)
    if choices.size != classes.size:
        raise ValueError(f"the first output has {choices.size} rows of scores, and the label {classes.size} classes")
    return float(np.mean(choices.reshape(-1) == classes.reshape(-1)))
