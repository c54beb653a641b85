"""Running onnxruntime's quantiser on a document, in a process and a temporary folder of its own."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from inspector._core.errors import InspectorError
from inspector._core.progress import report
from inspector._files.reading import read_bytes, read_file
from inspector._files.writing import write_file
from inspector._graph.document import Document
from inspector._graph.limits import PROTOBUF_BYTES
from inspector._graph.sources import pin_readers_of
from inspector._graph.storage import weight_totals
from inspector._runtime.scratch import no_room, scratch

_START = (
    "import sys, pathlib; sys.path[:] = sys.argv[2:]; "
    "from inspector._edit.quantizer_process import main; main(pathlib.Path(sys.argv[1]))"
)
_POLL_SECONDS = 0.1
_LARGE_BYTES = PROTOBUF_BYTES * 0.9  # the quantiser adds nodes and shapes, and its files must stay under the limit


def run_quantizer(document: Document, samples: Sequence[Mapping[str, Any]], options: Mapping[str, Any]) -> Document:
    """The result of `quantize_static`, or without samples of `quantize_dynamic`. Enums in `options` go by name."""
    is_large = weight_totals(document)[1] > _LARGE_BYTES
    names = document.graph.input_names
    job = {"samples": len(samples), "inputs": names, "options": {**options, "use_external_data_format": is_large}}
    with tempfile.TemporaryDirectory(dir=scratch.folder(), ignore_cleanup_errors=True) as name:
        folder = Path(name)
        # The quantiser finds nodes by name, and in a file a name may be empty or repeated.
        named = Document.of(document.skeleton(addressed=True), document.sources.values())
        write_file(named, folder / "float.onnx", external_data=is_large)
        try:
            (folder / "job.json").write_text(json.dumps(job), "utf-8")
            for number, feeds in enumerate(samples):
                np.savez(folder / f"{number}.npz", *(_storable(feeds[name]) for name in names))
        except OSError as error:
            raise no_room(error) from None
        _run(folder, len(samples))
        if not is_large:
            return read_bytes((folder / "int8.onnx").read_bytes(), None, None)
        result = read_file(folder / "int8.onnx", None)
        for path in folder.glob("int8.*"):
            pin_readers_of(path)
        return result


def _storable(value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        raise InspectorError("Calibration needs a tensor for every input. Leave samples out to quantise dynamically.")
    return value.astype(str) if value.dtype.kind == "O" else value


def _run(folder: Path, samples: int) -> None:
    paths = [*(os.path.abspath(path) for path in sys.path if path), str(Path(__file__).parents[2])]
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-c", _START, folder, *paths],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            cwd=folder,
            env={**os.environ, "TMPDIR": str(folder)},
            start_new_session=True,
        )
    scratch.set_alive(process.pid, True)
    try:
        while process.poll() is None:
            left = len(list(folder.glob("*.npz")))
            report("Calibrating", samples - left, samples) if left else report("Quantising")
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
    finally:
        process.kill()
        process.wait()
        scratch.set_alive(process.pid, False)
    if process.returncode:
        last_line = (folder / "log").read_text("utf-8", "replace").strip().rpartition("\n")[2][:600]
        reason = last_line if process.returncode == 1 else f"Its process ended with exit code {process.returncode}"
        raise InspectorError(
            f"onnxruntime's quantiser failed. {reason.rstrip('.')}. Check with oi.run that the model runs on the "
            "samples, or leave out what the quantiser cannot handle with op_types= or exclude=."
        )
