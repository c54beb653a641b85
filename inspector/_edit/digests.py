"""Telling whether arrays are equal without holding them all."""

import hashlib

import numpy as np


def digest(array: np.ndarray) -> bytes:
    """Equal for arrays of one type and shape with the same bits."""
    hashed = hashlib.sha256(f"{array.dtype.name}{array.shape}".encode())
    if array.dtype.kind == "O":
        hashed.update(repr(array.tolist()).encode())
    else:
        hashed.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return hashed.digest()
