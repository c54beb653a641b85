"""Carrying out edit records."""

import inspect
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from inspector._core.edits import Edit
from inspector._core.errors import Cancelled, InspectorError, unknown
from inspector._core.progress import check_cancelled, report
from inspector._edit.arguments import frozen_edit
from inspector._edit.checking import added_errors
from inspector._edit.declarations import reached_from, settled, withdrawn
from inspector._edit.errors import NoSuchTensor, NothingToDo
from inspector._edit.operations import KEEP_DECLARATIONS, OPERATIONS
from inspector._edit.past import Past
from inspector._edit.patch import Patch
from inspector._graph.document import Document
from inspector._model.model import Model


def apply_edits(model: Model, edits: Iterable[Edit]) -> Model:
    """The model after the edits. Raises InspectorError where one does not fit, or where together they add an error."""
    return applied(model, [frozen_edit(edit) for edit in edits], Past())[0]


def edited_document(model: Model, edits: Iterable[Edit]) -> Document:
    """The edits made but not checked, for cheap trials. What lies behind them has no declared type."""
    for edit in edits:
        patch = _patched(Patch(model, is_trial=True), frozen_edit(edit))
        document = patch.document
        if edit.method not in KEEP_DECLARATIONS:
            document = withdrawn(document, reached_from(document.graph, patch.touched))
        model = model._derive(document)
    return model._document


def applied(model: Model, edits: Sequence[Edit], past: Past | None) -> tuple[Model, tuple[Edit, ...]]:
    """The checked result, and the edits as they were made. With a `past`, those that it has overtaken are skipped."""
    current, made = model, []
    _ = model._shapes  # first, so that the edited models infer only what has changed
    for number, edit in enumerate(edits, 1):
        if len(edits) > 1:
            report("Applying edits", number - 1, len(edits))
        try:
            outcome = _step(current, edit, past)
        except Cancelled:
            raise
        except InspectorError as error:
            if past is None:
                raise InspectorError(str(error)) from None
            raise InspectorError(f"{_place(edits, number)} does not fit. {error} Nothing was applied.") from None
        if outcome:
            if past is not None:
                past.note(current._document, [outcome[1]])
            current = outcome[0]
            made.append(outcome[1])
    if errors := added_errors(model, current):
        more = f" ({len(errors) - 3} more errors follow.)" if len(errors) > 3 else ""
        subject = repr(edits[0]) if past is None else _place(edits, _first_to_break(model, edits, made, errors[0]))
        raise InspectorError(f"{subject} would break the model. {' '.join(errors[:3])}{more} Nothing was changed.")
    check_cancelled()
    if current is not model:
        current._edits = (*model._edits, *made)
    return current, tuple(made)


def _place(edits: Sequence[Edit], number: int) -> str:
    return f"Step {number} of {len(edits)}, {edits[number - 1]!r},"


def _first_to_break(model: Model, edits: Sequence[Edit], made: Sequence[Edit], error: str) -> int:
    """The number of the first edit after which the model has this error."""
    current = model
    for edit in made[:-1]:
        current = _edited(current, edit)
        if error in added_errors(model, current):
            break
    else:
        edit = made[-1]
    return next((number for number, each in enumerate(edits, 1) if each is edit), len(edits))


def _step(model: Model, edit: Edit, past: Past | None) -> tuple[Model, Edit] | None:
    if past is None:
        return _edited(model, edit), edit
    remaining = past.remaining(edit, model._document)
    try:
        return (_edited(model, remaining), remaining) if remaining else None
    except NothingToDo:
        if not past:
            raise
        return None
    except NoSuchTensor as error:
        followed = past.following(edit, error.name, model._document)
        if followed is None:
            raise
        return _step(model, followed, past)


def _edited(model: Model, edit: Edit) -> Model:
    patch = _patched(Patch(model), edit)
    if patch.touched and edit.method not in KEEP_DECLARATIONS:
        return settled(model, patch.model, patch.touched)
    return patch.model


def _patched(patch: Patch, edit: Edit) -> Patch:
    if not isinstance(edit.method, str) or edit.method not in OPERATIONS:
        raise unknown("edit", edit.method, OPERATIONS)
    operation = OPERATIONS[edit.method]
    try:
        given = _signature(operation).bind(patch, *edit.args, **edit.options)
    except TypeError as error:
        takes = ", ".join(list(_signature(operation).parameters)[1:]) or "no arguments"
        raise InspectorError(f"{edit.method}: {error}. It takes {takes}.") from None
    for name, value in given.arguments.items():
        if given.signature.parameters[name].annotation is str and not isinstance(value, str):
            raise InspectorError(f"{edit.method} takes one name as its {name}, and got {value!r:.80}.")
    operation(patch, *edit.args, **edit.options)
    patch.commit()
    return patch


@cache
def _signature(operation: Any) -> inspect.Signature:
    return inspect.signature(operation)
