"""Seeded damage to small files, and what our reader must make of it."""

import random
import re
from functools import cache
from xml.etree import ElementTree

import onnx
from google.protobuf.message import DecodeError

import inspector as oi
from tests.samples import SAMPLES


@cache
def _originals():
    """Each sample's bytes, with the positions near text, which is where its structure is."""
    files = [build().SerializeToString() for build in SAMPLES.values()]
    return [
        (data, [match.start() for match in re.finditer(rb"[\x0a\x12\x1a\x22\x42].[a-zA-Z]", data)]) for data in files
    ]


def mutant(seed):
    rng = random.Random(seed)
    original, landmarks = rng.choice(_originals())
    data = bytearray(original)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at = rng.choice(landmarks) + rng.randint(-8, 12) if rng.random() < 0.8 else rng.randrange(len(original))
        at, count = at % max(len(data), 1), rng.randint(1, 8)
        kind = rng.choice(("flip", "flip", "flip", "set", "set", "insert", "delete", "cut", "copy", "append"))
        if kind == "flip" and data:
            data[at] ^= 1 << rng.randrange(8)
        elif kind == "set":
            data[at : at + 1] = rng.randbytes(1)
        elif kind == "insert":
            data[at:at] = rng.randbytes(count)
        elif kind == "delete":
            del data[at : at + count]
        elif kind == "cut":
            del data[at:]
        elif kind == "copy":
            start = rng.choice(landmarks)
            data[at : at + count] = original[start : start + count]
        else:
            data += rng.choice(_originals())[0]  # protobuf merges the two
    return bytes(data)


def check_mutant(data, folder):
    """ "agrees", "both refuse" or "no graph". Anything else raises."""
    (path := folder / "mutant.onnx").write_bytes(data)
    try:
        expected = onnx.load(path)
    except (DecodeError, onnx.checker.ValidationError, ValueError, TypeError):
        expected = None
    try:
        model = oi.load(path)
        ours = model.to_proto()
    except oi.InspectorError:
        assert expected is None or not expected.HasField("graph"), "we refuse what onnx reads"
        return "both refuse" if expected is None else "no graph"
    assert expected is not None, "we read what onnx refuses"
    assert ours.SerializeToString() == expected.SerializeToString()
    assert onnx.load(model.save(folder / "saved.onnx")).SerializeToString() == expected.SerializeToString()
    return "agrees"


def look_at(path):
    """What a user does first with a model, none of which may fail on a broken one."""
    model = oi.load(path)
    repr(model), model._repr_html_(), model.nodes(), model.tensors()
    ElementTree.fromstring(oi.draw(model).svg)
    oi.lint(model).to_dict()
