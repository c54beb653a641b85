"""See, edit and debug ONNX models: ``import inspector as oi``.

This module is the whole public namespace. Each name is imported on first use, so that a script pays only for what
it calls.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

__version__ = "0.1.0"

_HOMES = {
    "Edit": "_graph.edits",
    "Editor": "_edit.editor",
    "Finding": "_graph.findings",
    "InspectorError": "_graph.errors",
    "Model": "_model.model",
    "Runtime": "_runtime.options",
    "check_shapes": "_lint.shape_check",
    "compare": "_compare.compare",
    "diff": "_edit.diff",
    "draw": "_views.drawing",
    "drift": "_compare.drift",
    "explore": "_widgets.workbench",
    "lint": "_lint.lint",
    "load": "_model.loading",
    "load_recipe": "_edit.recipe",
    "load_recording": "_compare.recording",
    "plan_memory": "_memory.plan",
    "plan_recompute": "_memory.recompute",
    "profile": "_profile.profile",
    "record": "_compare.recording",
    "repair": "_compare.repair",
    "report": "_views.report",
    "run": "_runtime.run",
    "step": "_runtime.stepper",
    "sweep": "_compare.sweep",
    "trace": "_runtime.trace",
}
__all__ = list(_HOMES)

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
