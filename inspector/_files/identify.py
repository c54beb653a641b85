"""Telling what a file is when it is not a model. Only its first bytes are looked at, and nothing is unpickled."""

import re
from contextlib import suppress
from pathlib import Path

from inspector._core.errors import InspectorError

HEAD_BYTES = 4096

_EXPORT = "Load it into its module and export that with torch.onnx.export."
_UNPACK = "Unpack it, and open the .onnx file inside."
_SIGNATURES = [
    (
        rb"(?i)(\xef\xbb\xbf)?\s*(<!doctype\s+html|<html|<head|<body|<!--)",
        "is an HTML page, as a failed download or a link to a file's web page leaves. Download the raw file itself.",
    ),
    (
        rb"\s*<(\?xml|Error>|net\s)",
        "is XML, such as a server's error or an OpenVINO model. Download or export the ONNX file itself.",
    ),
    (
        rb".{4}ORTM",
        "is an .ort file, onnxruntime's own format, which cannot be turned back. Open the .onnx file it was made from.",
    ),
    (rb".{4}TFL3", "is a TensorFlow Lite model. Convert it to ONNX first, for example with tf2onnx."),
    (rb".{4}\0{4}\s*\{\s*[\"}]", f"is a safetensors file, which holds weights and no graph. {_EXPORT}"),
    (rb"PK\x03\x04.*(data\.pkl|constants\.pkl)", f"is a PyTorch checkpoint or TorchScript archive. {_EXPORT}"),
    (rb"PK\x03\x04.{26}[^\0]*?\.npy", "is a NumPy .npz archive of arrays. Give it as inputs, not as the model."),
    (rb"PK\x03\x04", f"is a zip archive. If it is a PyTorch checkpoint, export the module to ONNX. Else: {_UNPACK}"),
    (rb"\x80[\x02-\x05]", f"is a pickle, such as a PyTorch checkpoint, and was not unpickled. {_EXPORT}"),
    (rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar", f"is a compressed file or an archive. {_UNPACK}"),
    (rb"\x93NUMPY", "is a NumPy .npy array. Give it as an input, not as the model."),
    (rb"\x89HDF", "is an HDF5 file, such as a Keras model. Convert it to ONNX first."),
    (rb"GGUF", "is a GGUF file, which holds weights for llama.cpp and no graph. Export the model to ONNX."),
    (rb"\x89PNG|\xff\xd8\xff|GIF8|%PDF", "is a picture or a document. Give the path of an .onnx file."),
]


def is_lfs_pointer(head: bytes) -> bool:
    return head.startswith(b"version https://git-lfs")


def refuse_lfs_pointer(path: Path) -> None:
    """For any file that is about to be read. Other faults are left to its reader."""
    head = b""
    with suppress(OSError, ValueError):
        if path.is_file():  # reading a pipe would use it up
            with path.open("rb") as file:
                head = file.read(HEAD_BYTES)
    if is_lfs_pointer(head):
        raise InspectorError(
            f"{path} is a Git LFS pointer, which stands in for a file that was not downloaded. "
            "Run `git lfs pull` in its repository, or download the file itself."
        )


def starts_like_a_model(head: bytes) -> bool:
    """Writers put the IR version first, and then a name, a version or the graph."""
    return re.match(rb"\x08([\x01-\x40]([\x12\x1a\x22\x28\x32\x3a\x42]|\Z)|\Z)", head) is not None


def other_format(head: bytes) -> str | None:
    """The end of a sentence that says what a file with these first bytes is, and what to do. None if unknown."""
    if not head:
        return "is empty (0 bytes). The export or download did not finish: do it again."
    if is_lfs_pointer(head):
        return "is a Git LFS pointer, not the model. Run `git lfs pull` in its repository, or download the file itself."
    return next((text for pattern, text in _SIGNATURES if re.match(pattern, head, re.DOTALL)), None)
