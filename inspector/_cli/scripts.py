"""A reference given as file.py:function."""

import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from inspector._core.errors import InspectorError, unknown
from inspector._core.progress import report
from inspector._files.atomic import user_path


def resolved_reference(text: str) -> tuple[Any, Any]:
    """The reference, and the inputs that came with it or None. What is not a script stays a path."""
    found = re.fullmatch(r"(.+\.py)(?::([^/\\]*))?", text)
    if not found:
        return text, None
    path, name = user_path(found[1]), found[2]
    if not path.is_file():
        raise InspectorError(f"{path} does not exist. A reference in Python is given as file.py:function.")
    if not name:
        raise InspectorError(f"Name the function that builds the reference, as in {found[1]}:build.")
    report(f"Running {path.name}")
    with _users_code(path):
        names = vars(module := _imported(path))
        if name not in names:
            own = [key for key, value in names.items() if getattr(value, "__module__", None) == module.__name__]
            raise unknown("function", name, own, where=f"in {path.name}")
        value = names[name]() if _builds(names[name]) else names[name]
    reference, inputs = value if isinstance(value, tuple) and len(value) == 2 and callable(value[0]) else (value, None)
    if reference is None:
        raise InspectorError(f"{text} gave None. It must return a module or a function, alone or with its inputs.")
    return reference, inputs


def _builds(value: Any) -> bool:
    """Whether it makes the reference. A module, or a function that takes the inputs, is the reference."""
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        return False
    parameters = inspect.signature(value).parameters.values()
    return inspect.isclass(value) or all(parameter.default is not parameter.empty for parameter in parameters)


def _imported(path: Path) -> ModuleType:
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_reference"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))  # as when it is run, so that it finds its neighbours
    spec.loader.exec_module(module)
    return module


@contextmanager
def _users_code(path: Path) -> Iterator[None]:
    arguments, sys.argv = sys.argv, [str(path)]
    try:
        yield
    except InspectorError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            from inspector._torch.loading import require_torch

            require_torch()
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path.name}:{lines[-1]}" if lines else path.name
        raise InspectorError(f"The reference failed at {place} with {type(error).__name__}: {error}") from error
    finally:
        sys.argv = arguments
