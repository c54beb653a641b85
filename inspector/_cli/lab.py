"""`onnx-inspector lab`: write notebooks, never over a file, and start JupyterLab on them."""

import itertools
import json
import os
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from urllib.parse import quote

import inspector as oi
from inspector._cli.terminal import FINE, say
from inspector._cli.values import load_options
from inspector._core.errors import InspectorError
from inspector._files.atomic import cannot_write, user_path, write_atomically

_INTRODUCTION = """# Inspect a model
Run the cells in order. In the workbench, click a node to see its tensors and edit its attributes."""
_COMPARING = """## Compare with PyTorch
Build the module that the file was exported from and some inputs for it, and give both to the workbench:

```python
workbench = oi.explore(model, module.eval(), inputs)
```

Without the workbench, `oi.compare(model, module, inputs)` names the node that differs, and `oi.repair` mends it."""


def lab(options: Namespace) -> int:
    folder = user_path(options.folder)
    content = _notebook(options, folder) if options.model else None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path = _write_notebook(folder, Path(options.model).stem, content) if content else _write_tutorials(folder)
    except OSError as error:
        raise cannot_write(folder, error) from error
    say(path, sys.stdout)
    if options.no_launch:
        return FINE
    # As the default page, and not as a file to open, the notebook is also in the address that Jupyter prints.
    page = f"--LabApp.default_url=/lab/tree/{quote(path.relative_to(folder).as_posix())}"
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder}", page]
    command += ["--allow-root", *options.for_jupyter]  # containers often have no user but root
    command += [f"--port={options.port}"] if options.port else []
    if os.name == "posix":
        os.execv(sys.executable, command)  # so that Ctrl-C and kill reach the server itself
    return subprocess.call(command)


def _notebook(options: Namespace, folder: Path) -> str:
    """The model is opened first, so that a mistake shows here and not in the browser."""
    model = oi.load(options.model, data_folder=options.data_folder)
    arguments = load_options(options, model)
    oi.load(model, **arguments)
    if options.data_folder:
        arguments["data_folder"] = str(user_path(options.data_folder))
    path = user_path(options.model)
    location = str(path.relative_to(folder) if path.is_relative_to(folder) else path)
    call = ", ".join([repr(location), *(f"{name}={value!r}" for name, value in arguments.items())])
    sources = [
        ("markdown", _INTRODUCTION),
        ("code", f"import inspector as oi\n\nmodel = oi.load({call})\nmodel"),
        ("code", "workbench = oi.explore(model)\nworkbench"),
        ("markdown", _COMPARING),
    ]
    cells: list[dict[str, object]] = [
        {"id": f"cell-{number}", "cell_type": kind, "metadata": {}, "source": source}
        | ({"execution_count": None, "outputs": []} if kind == "code" else {})
        for number, (kind, source) in enumerate(sources)
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return json.dumps(
        {"nbformat": 4, "nbformat_minor": 5, "metadata": {"kernelspec": kernel}, "cells": cells}, indent=1
    )


def _write_notebook(folder: Path, stem: str, content: str) -> Path:
    """Under the first name that is free, or that holds just this notebook."""
    paths = (folder / (f"{stem}-{number}.ipynb" if number > 1 else f"{stem}.ipynb") for number in itertools.count(1))
    path = next(p for p in paths if not os.path.lexists(p) or (p.is_file() and p.read_bytes() == content.encode()))
    return path if path.exists() else write_atomically(path, content)


def _write_tutorials(folder: Path) -> Path:
    package = Path(oi.__file__).parent
    homes = (package / "_notebooks", package.parent / "notebooks")  # in a wheel, and in a clone
    home = next((home for home in homes if any(home.glob("*.ipynb"))), None)
    if home is None:
        raise InspectorError("This installation has no tutorials. Install it again, or give a MODEL.")
    target = folder / "onnx-inspector-tutorials"
    target.mkdir(exist_ok=True)
    for file in (*home.glob("*.ipynb"), *home.glob("*.py")):
        if not os.path.lexists(target / file.name):
            write_atomically(target / file.name, file.read_bytes())
    return target / min(home.glob("*.ipynb")).name
