"""What the fronts need of an `Editor` besides its public members."""

from collections.abc import Callable

from inspector._core.edits import Edit
from inspector._edit.editor import Editor


def steps_of(editor: Editor) -> list[tuple[Edit, ...]]:
    """The edits, grouped by undo step."""
    return editor._steps


def undone_steps_of(editor: Editor) -> list[tuple[Edit, ...]]:
    """The steps that Redo would repeat, the next one first."""
    return editor._undone


def after_each_step(editor: Editor, callback: Callable[[], None]) -> None:
    """Call `callback()` after every edit, undo and redo."""
    editor._observe(callback)


def make_edit(editor: Editor, edit: Edit) -> None:
    """As a call of its method: unlike `apply`, this raises where the edit has nothing to do."""
    editor._edit(edit.method, edit.args, edit.options)
