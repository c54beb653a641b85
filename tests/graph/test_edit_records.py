import numpy as np

import inspector as oi
from tests.samples import dense


def test_an_edit_reads_as_its_call():
    assert repr(oi.Edit("set_attributes", (("a",),), {"pads": [0, 1]})) == "set_attributes(('a',), pads=[0, 1])"


def test_large_arguments_are_summarised():
    edit = oi.Edit("to_float16", (), {"inputs": {"x": np.zeros((4, 5))}, "keep": tuple(range(100))})
    assert repr(edit) == "to_float16(inputs={'x': <float64 array (4, 5)>}, keep=(0, 1, 2, 3, 4, 5, 6, 7, and 92 more))"
    assert edit.to_dict()["options"] == {"inputs": {"x": "<float64 array (4, 5)>"}, "keep": list(range(100))}
    assert "\n" not in repr(oi.Edit("chain", (oi.load(dense()),)))
