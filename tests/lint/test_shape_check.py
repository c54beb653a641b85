import json

import numpy as np

import inspector as oi
from inspector._shapes.call import RULES
from tests.support import parse

TEXT = "g (float[n, 3] x) => (y) { c = Concat <axis = 0> (x, x) r = Relu (c) t = Neg (r) y = NonZero (t) }"


def test_formulas_are_checked_at_the_sizes_of_the_run():
    check = oi.check_shapes(parse(TEXT), np.ones((5, 3), "f"))
    assert check.counts == {"match": 3, "partial": 1, "mismatch": 0, "not run": 0}
    assert list(check.to_frame().loc["c", ["inferred", "actual"]]) == [("2*n", 3), (10, 3)]
    assert json.loads(json.dumps(check.to_dict()))["tensors"][3]["actual"] == [2, 30]
    assert "3 of 4 tensors" in repr(check) and "partial" in check._repr_html_()


def test_a_wrong_rule_is_caught_and_reported_once(monkeypatch):
    monkeypatch.setitem(RULES, ("", "Relu"), lambda call: (call.shape(0)[0] + 1, 3))
    check = oi.check_shapes(parse(TEXT))
    assert check.counts["mismatch"] == 2
    assert [(finding.rule, finding.node) for finding in check.findings] == [("wrong_inference", "Relu_r")]


def test_a_failing_node_leaves_the_tensors_before_it_checked():
    proto = parse("g (float[n] x) => (y) { r = Relu (x) y = Reshape (r, s) }", s=[2, 2])
    check = oi.check_shapes(proto, dims={"n": 5})
    assert list(check.to_frame()["status"]) == ["match", "not run"]
    assert [finding.node for finding in check.findings] == ["Reshape_y"]
