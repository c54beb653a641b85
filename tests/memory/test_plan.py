import dataclasses
import itertools
import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from torch import nn

import inspector as oi
from benchmarks.allocations import tensor_peak
from tests.memory.networks import Residual
from tests.support import parse

ROW = 100 * 4


def chain(batch=1):
    return parse(f"""g (float[{batch}, 100] x) => (float[{batch}, 100] y) {{
        [first] a = Relu(x)  [second] b = Neg(a)  [third] c = Exp(b)  [sum] y = Add(c, a) }}""")


def branches(order):
    """Each branch grows x tenfold and shrinks it again."""
    lines = {
        "a": "[grow_a] a = Tile(x, ten)",
        "b": "[grow_b] b = Tile(x, ten)",
        "A": "[shrink_a] c = ReduceSum(a)",
        "B": "[shrink_b] d = ReduceMax(b)",
    }
    body = "\n".join(lines[key] for key in order)
    return parse(f"g (float[100] x) => (float[1] y) {{ {body}\n[join] y = Add(c, d) }}", ten=np.array([10]))


def assert_no_overlap(plan):
    for a, b in itertools.combinations(plan.to_frame().query("bytes > 0").itertuples(), 2):
        together = a.first <= b.last and b.first <= a.last
        assert not (together and a.offset < b.offset + b.bytes and b.offset < a.offset + a.bytes), (a, b)


def test_lifetimes_and_the_three_sizes():
    plan = oi.plan_memory(chain())
    table = plan.to_frame()
    lives = {"x": (0, 0), "a": (0, 3), "b": (1, 2), "c": (2, 3), "y": (3, 3)}
    assert dict(zip(table.index, zip(table["first"], table["last"]))) == lives
    assert (plan.naive_bytes, plan.lower_bound_bytes, plan.arena_bytes) == (5 * ROW, 3 * ROW, 3 * ROW)
    assert plan.over_time().bytes.tolist() == [2 * ROW, 2 * ROW, 3 * ROW, 3 * ROW]
    assert plan.peak_node == "third" and set(plan.at_peak().index) == {"a", "b", "c"}
    assert plan._overlay()["second"] == 2 * ROW
    assert plan.in_place_bytes == 2 * ROW  # c overwrites b, but b cannot overwrite a, nor a the caller's x
    assert json.loads(json.dumps(plan.to_dict(), allow_nan=False))["arena_bytes"] == 3 * ROW


def test_a_view_keeps_its_source_from_being_overwritten():
    model = parse("g (float[100] x) => (float[100] y) { a = Exp(x) v = Identity(a) b = Neg(a) y = Sum(b, v, x) }")
    assert oi.plan_memory(model).in_place_bytes == 3 * ROW


def test_a_better_order_finishes_one_branch_first():
    plan = oi.plan_memory(branches("abAB"))
    assert plan.lower_bound_bytes == 21 * ROW
    assert plan.reordered_bytes == oi.plan_memory(branches("aAbB")).lower_bound_bytes == 11 * ROW + 4
    assert plan.better_order == ("grow_a", "shrink_a", "grow_b", "shrink_b", "join")
    assert "memory_order" in [finding.rule for finding in plan.findings]


@st.composite
def graphs(draw):
    """Tensors of many sizes and two types, with skip connections."""
    lines, sizes = [], [draw(st.integers(1, 9))]
    for index in range(1, draw(st.integers(2, 8))):
        a, b = draw(st.integers(0, index - 1)), draw(st.integers(0, index - 1))
        options = [
            (f"t{index} = Concat<axis=0>(t{a}, t{b})", sizes[a] + sizes[b]),
            (f"t{index} = Sin(t{a})", sizes[a]),
            (f"m{index} = ReduceMax(t{a}) t{index} = Add(m{index}, t{b})", sizes[b]),
            (f"m{index} = Greater(t{a}, zero) t{index} = Cast<to=1>(m{index})", sizes[a]),
        ]
        line, size = draw(st.sampled_from(options))
        lines.append(line)
        sizes.append(size)
    header = f"g (float[{sizes[0]}] t0) => (float[{sizes[-1]}] t{len(lines)})"
    return parse(f"{header} {{ {' '.join(lines)} }}", zero=np.float32(0))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(graphs())
def test_any_plan_is_safe_and_runs_to_the_same_bits(proto):
    plan = oi.plan_memory(proto)
    assert_no_overlap(plan)
    assert max(plan.in_place_bytes, plan.reordered_bytes) <= plan.lower_bound_bytes <= plan.arena_bytes
    x = np.random.default_rng(0).normal(size=plan.to_frame().bytes["t0"] // 4).astype(np.float32)
    np.testing.assert_equal(plan.run(x), dict(oi.run(proto, x)))
    nodes, made = plan.model._document.nodes, {"t0", "zero"}
    assert sorted(plan.better_order) == sorted(nodes)
    for name in plan.better_order:
        assert made.issuperset(nodes[name].inputs)
        made.update(nodes[name].outputs)


def test_running_an_unsafe_plan_fails():
    plan = oi.plan_memory(chain())
    offsets = plan._offsets.copy()
    offsets[3] = offsets[1]  # c over a, which the sum still needs
    with pytest.raises(oi.InspectorError, match="'a' was overwritten"):
        dataclasses.replace(plan, _offsets=offsets).run()


def test_what_a_branch_reads_from_outside_stays_alive():
    model = parse("""g (float[100] x, bool go) => (float[100] y) {
        a = Relu(x)  b = Neg(x)  c = Exp(b)  half = Constant<value_float=0.5>()
        y = If<then_branch = t () => (float[100] p) { p = Add(a, half) },
               else_branch = e () => (float[100] q) { q = Abs(c) }>(go) }""")
    plan, inputs = oi.plan_memory(model), (np.linspace(-1, 1, 100, dtype=np.float32), np.array(True))
    assert plan.to_frame()["last"]["a"] == 4 and "half" not in plan.to_frame().index and "If" in plan.notes[0]
    np.testing.assert_array_equal(plan.run(inputs)["y"], np.maximum(inputs[0], 0) + 0.5)


def test_an_unbound_size_names_the_input_and_the_way_out():
    with pytest.raises(oi.InspectorError, match=r"Input 'x'.*dims=\{'batch': 1\}"):
        oi.plan_memory(chain("batch"))
    assert oi.plan_memory(oi.load(chain("batch"), dims={"batch": 8})).arena_bytes == 24 * ROW
    assert oi.plan_memory(chain("batch"), np.zeros((8, 100), np.float32)).arena_bytes == 24 * ROW


@pytest.mark.parametrize(
    ("axes", "advice"), [("n, 3, height, width", "'height': 224, 'width': 224"), ("?, 3, ?, ?", "1, 3, 224, 224")]
)
def test_the_suggested_sizes_are_ones_that_the_model_runs_at(axes, advice):
    model = parse(f"g (float[{axes}] x) => (y) {{ y = Conv(x, w) }}", w=np.ones((4, 3, 7, 7), np.float32))
    with pytest.raises(oi.InspectorError, match=advice):
        oi.plan_memory(model)


def test_sizes_that_depend_on_values_come_from_a_run_and_say_so():
    model = parse("g (float[100] x) => (int64[1, n] y) { y = NonZero(x) }")
    plan = oi.plan_memory(model, (np.arange(100) < 7).astype(np.float32))
    assert plan.to_frame().bytes["y"] == 7 * 8 and "Other values" in plan.notes[0]
    with pytest.raises(oi.InspectorError, match="the plan gave it 56"):
        plan.run(np.ones(100, np.float32))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, missing)", "invalid"),
        ("a = Add(x, y) y = Neg(a)", "invalid"),
        ("a = Mystery(x) y = Neg(a)", "Mystery"),
    ],
)
def test_a_broken_model_is_explained(body, message):
    with pytest.raises(oi.InspectorError, match=message):
        oi.plan_memory(parse(f"g (float[4] x) => (float[4] y) {{ {body} }}"))


def test_a_weight_computed_in_every_run_is_found_and_its_fix_helps():
    weights = {"w": np.ones((1000, 100), np.float32)}
    model = parse("g (float[1, 100] x) => (float[1, 1000] y) { t = Transpose(w) y = MatMul(x, t) }", **weights)
    (finding,) = [finding for finding in oi.plan_memory(model).findings if finding.fix]
    editor = oi.Editor(model)
    editor.apply(finding.fix)
    assert oi.plan_memory(editor.model).arena_bytes == 11 * ROW


def test_the_largest_batch():
    plan = oi.plan_memory(oi.load(chain("batch"), dims={"batch": 2}))
    assert [plan.largest_batch(budget) for budget in (3 * ROW - 1, 3 * ROW, 3000 * ROW + 5)] == [0, 1, 1000]
    pairs = parse("g (float[2, 4] x) => (float[2, 2] y) { t = Transpose(x) y = MatMul(x, t) }")
    assert oi.plan_memory(pairs).largest_batch(4 * (100 * 100 + 2 * 400)) == 100
    frozen = parse("g (float[2, 100] x) => (float[2, 10, 10] y) { y = Reshape(x, to) }", to=np.array([2, 10, 10]))
    assert oi.plan_memory(frozen).largest_batch(100 * ROW) == 50
    with pytest.raises(oi.InspectorError, match="number of bytes"):
        plan.largest_batch(-1)


def test_a_training_step_has_gradient_buffers_and_the_peak_of_a_real_one():
    module, x = nn.Sequential(Residual(3), nn.Linear(4, 5000)), torch.randn(8, 4, 16, 16)
    plan = oi.plan_memory(module, x, loss=torch.sum)
    table = plan.to_frame()
    assert set(table.kind) == {"activation", "gradient", "weight gradient"}
    gradients = table[table.kind == "weight gradient"]
    assert gradients.bytes.to_dict() == {f"{name}.grad": p.nbytes for name, p in module.named_parameters()}
    assert set(gradients["last"]) == {len(plan.over_time()) - 1}
    assert plan.lower_bound_bytes == pytest.approx(tensor_peak(lambda: module(x).sum().backward()), rel=0.01)
    assert plan.arena_bytes <= 1.01 * plan.lower_bound_bytes
    assert_no_overlap(plan)
    batch = plan.largest_batch(10_000_000)
    sizes = [oi.plan_memory(module, torch.empty(n, 4, 16, 16), loss=torch.sum).arena_bytes for n in (batch, batch + 1)]
    assert sizes[0] <= 10_000_000 < sizes[1]


def test_the_plot_and_the_page():
    proto = chain()
    proto.graph.node[2].name = "<script>"
    plan, ax = oi.plan_memory(proto), Figure().subplots()
    assert plan.plot(ax) is ax and sum(len(boxes.get_paths()) for boxes in ax.collections) == 5
    assert "<script>" not in plan._repr_html_() and "&lt;script&gt;" in plan._repr_html_()
