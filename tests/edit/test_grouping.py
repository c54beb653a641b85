"""`apply` makes runs of small edits in one pass. The result must be that of making them one by one."""

import random

import pytest

import inspector as oi
from inspector._edit import apply
from inspector._edit.patch import Patch
from tests.edit.checks import editor_of, normal, ops

NET = """g (float[2, 3] x) => (float[2, 3] y, float[2, 3] e) {
    k = Constant<value=float[3] {1, 2, 3}>() same = Identity(w) a = LeakyRelu(x) b = Add(same, a) c = Mul(b, k)
    d = Cast<to=10>(c) d2 = Clip(d) d3 = Cast<to=1>(d2) e = Elu(d3) f = Relu(e) g = Sub(f, a) h = Add(g, w) y = Elu(h)
}"""


def random_edit(rng, nodes, tensors):
    node, tensor = rng.choice(nodes), rng.choice(tensors)
    return rng.choice(
        [
            *[oi.Edit("remove", (node,))] * 4,
            oi.Edit("insert", ("Neg", tensor)),
            oi.Edit("insert", ("Add", tensor, rng.choice(["x", "a", "w", 2.0]))),
            oi.Edit("insert_before", ("Mul", node, 0, 3.0)),
            oi.Edit("replace", (node, "Abs")),
            oi.Edit("rename", (tensor, rng.choice(["p", "q"]))),
            oi.Edit("set_input", (rng.choice(["Add_b", "Mul_c", "Add_h"]), 1, rng.choice(["w", "k", "a", 5.0]))),
            oi.Edit("set_attributes", (rng.choice(["LeakyRelu_a", "Elu_e", "Elu_y"]),), {"alpha": 0.5}),
            oi.Edit("set_attributes", ("Clip_d2",), {"min": -1.0}),
            oi.Edit("replace_weight", (rng.choice(["w", "k"]), normal(3, seed=1))),
        ]
    )


def outcome(model, edits):
    editor = oi.Editor(model)
    try:
        editor.apply(edits)
    except oi.InspectorError:
        return None
    return editor.model


def test_edits_made_together_give_what_they_give_one_by_one(monkeypatch):
    model, rng, compared = editor_of(NET, w=normal(3)).model, random.Random(0), 0
    nodes, tensors = list(model.nodes().index), list(model.tensors().index)
    for _ in range(150):
        edits = [random_edit(rng, nodes, tensors) for _ in range(rng.randint(2, 6))]
        with monkeypatch.context() as patch:
            patch.setattr(apply, "is_local", lambda edit: False)
            expected = outcome(model, edits)
        if expected is not None:
            actual, compared = outcome(model, edits), compared + 1
            assert actual is not None and not oi.diff(expected, actual), edits
    assert compared > 35


@pytest.mark.parametrize("order", [list, reversed])
def test_a_long_run_of_edits_takes_few_passes_over_the_graph(order, monkeypatch):
    body = " ".join(f"t{at + 1} = Relu(t{at})" for at in range(200))
    editor, passes, commit = editor_of(f"g (float[2] t0) => (float[2] t200) {{ {body} }}"), [], Patch.commit
    monkeypatch.setattr(Patch, "commit", lambda self: passes.append(commit(self)))
    editor.apply(order([oi.Edit("remove", (name,)) for name in editor.model.nodes().index[1:]]))
    assert ops(editor.model) == ["Relu"] and len(editor.edits) == 199 and len(passes) <= 3
