import itertools
from collections import Counter
from graphlib import TopologicalSorter

from hypothesis import given, settings
from hypothesis import strategies as st

import inspector as oi
from inspector._views.overlay import as_overlay
from inspector._views.picture.diagram import Diagram
from inspector._views.picture.dot import lay_out
from inspector._views.picture.grouping import MOST_PARTS
from inspector._views.picture.outline import Outline
from inspector._views.picture.placing import Placer
from tests.views.graphs import control_flow, model_of, transformer


def outline(proto):
    return Outline(oi.load(proto)._document)


def tree(outline, item=None):
    return [
        {part.label: tree(outline, part)} if part.opens else part.label for part in outline.parts(item or outline.root)
    ]


def groups(outline, item=None):
    yield (item := item or outline.root)
    for part in outline.parts(item):
        if part.opens:
            yield from groups(outline, part)


def chain(*names):
    tensors = ["x", *(f"t{index}" for index in range(len(names) - 1)), "y"]
    return model_of([(name, "Neg", [a], [b]) for name, (a, b) in zip(names, itertools.pairwise(tensors))])


def test_wrappers_and_modules_of_one_node_get_no_frame():
    model = chain("/net/stem/conv/a", "/net/body/inner/blocks.0/a", "/net/body/inner/blocks.0/b")
    assert tree(outline(model)) == ["x", "Neg", {"body.inner.blocks.0": ["Neg", "Neg"]}, "y"]


def test_a_node_without_a_name_joins_the_module_around_its_neighbours():
    model = chain("/a/p/1", "", "/a/p/2", "", "/a/q/1", "/a/q/2", "", "/b/1", "/b/2")
    a = [{"p": ["Neg"] * 3}, "Neg", {"q": ["Neg"] * 2}]
    assert tree(outline(model)) == ["x", {"a": a}, "Neg", {"b": ["Neg"] * 2}, "y"]


def test_a_module_that_is_called_twice_is_drawn_twice():
    model = chain("/act/1", "/act/2", "/conv/1", "/conv/2", "/act/3", "/act/4")
    pair = ["Neg", "Neg"]
    assert tree(outline(model)) == ["x", {"act": pair}, {"conv": pair}, {"act (2)": pair}, "y"]


def test_modules_that_are_only_interleaved_in_the_file_stay_whole():
    nodes = [
        ("/q/1", "Neg", "x", "a"),
        ("/k/1", "Neg", "x", "b"),
        ("/q/2", "Add", "ac", "y"),
        ("/k/2", "Neg", "b", "c"),
    ]
    assert tree(outline(model_of(nodes))) == ["x", {"k": ["Neg", "Neg"]}, {"q": ["Neg", "Add"]}, "y"]


def test_without_names_residual_blocks_become_groups():
    nodes = []
    for i in range(12):
        x, (a, b, c) = f"x{i}", (f"{letter}{i}" for letter in "abc")
        steps = [("Exp", [x], a), ("Neg", [a], b), ("Add", [x, b], c), ("Relu", [c], f"x{i + 1}")]
        nodes += [("", op, reads, [made]) for op, reads, made in steps]
    block = {"Exp … Relu": ["Exp", "Neg", "Add", "Relu"]}
    assert tree(outline(model_of(nodes, ["x0"], ["x12"]))) == ["x0", *[block] * 12, "x12"]


def test_no_layout_grows_with_the_model():
    wide = [(f"n{i}", "Relu", "x", [f"t{i}"]) for i in range(1500)] + [
        ("sum", "Sum", [f"t{i}" for i in range(1500)], "y")
    ]
    for proto in (transformer(120), transformer(120, named=False), model_of(wide)):
        whole = outline(proto)
        assert max(len(whole.parts(group)) for group in groups(whole)) <= MOST_PARTS


def test_opening_a_group_lays_out_only_it_and_the_groups_around_it():
    lay_out.cache_clear()
    diagram = Diagram(oi.load(transformer(12)))
    diagram.reveal("/encoder/layers.3/attention/Softmax")
    boxes = diagram.scene()["boxes"]
    layer = next(key for key, box in boxes.items() if box["label"] == "layers.3")
    mlp = next(key for key, box in boxes.items() if box["label"] == "mlp" and box["parent"] == layer)

    def layouts(change):
        before = lay_out.cache_info().misses
        change()
        diagram.scene()
        return lay_out.cache_info().misses - before

    assert layouts(lambda: diagram.set_open(mlp, True)) == 4  # mlp, layers.3, encoder and the top level
    assert layouts(lambda: diagram.set_open(mlp, False)) == 0
    assert layouts(lambda: diagram.reveal("/encoder/layers.8/attention/Softmax")) == 2  # it is built like layers.3
    assert layouts(lambda: setattr(diagram, "overlay", as_overlay({"/Neg": 1}))) == 0


def check_geometry(group):
    """Parts lie apart and inside their frame, and each port has an edge at both sides of the border."""
    areas = [(x, y, x + part.shape.width, y + part.shape.height) for (x, y), part in group.parts]
    assert all(a >= 0 and b >= 0 and c <= group.shape.width and d <= group.shape.height for a, b, c, d in areas)
    for one, other in itertools.combinations(areas, 2):
        assert one[2] <= other[0] or other[2] <= one[0] or one[3] <= other[1] or other[3] <= one[1]
    for (x, y), part in group.parts:
        if part.face is None:
            check_geometry(part)
            for route in part.routes:
                for end, is_border in ((0, route.tail is None), (-1, route.head is None)):
                    joint = (x + route.points[end][0], y + route.points[end][1])
                    outside = [r.points[-1 - end] for r in group.routes if r.tensors == route.tensors]
                    assert not is_border or joint in outside


def opened(proto):
    model = oi.load(proto)
    whole = Outline(model._document)
    return whole, Placer(model, whole).place({group.key for group in groups(whole)})


def test_edges_join_across_borders_in_bodies_and_in_very_tall_groups():
    check_geometry(opened(control_flow())[1])
    tall = opened(transformer(36))[1]
    assert tall.shape.height > 65535
    check_geometry(tall)


@st.composite
def graphs(draw):
    nodes = []
    for index in range(draw(st.integers(1, 60))):
        reads = draw(st.lists(st.integers(max(-1, index - 6), index - 1), min_size=1, max_size=3))
        module = draw(st.sampled_from(["", "/", "/a/", "/a/p/", "/a/q/", "/b.0/", "/b.1/", "/b.1/p/"]))
        nodes.append((f"{module}n{index}", "Sum", [f"t{read}" for read in reads], [f"t{index}"]))
    return model_of(draw(st.permutations(nodes)), ["t-1"], nodes[-1][3])


@settings(max_examples=40)
@given(graphs())
def test_any_graph_has_each_node_once_no_cycle_of_groups_and_edges_that_join(proto):
    whole, placed = opened(proto)
    parts = [part for group in groups(whole) for part in whole.parts(group)]
    assert Counter(part.node.name for part in parts if part.node) == Counter(node.name for node in proto.graph.node)
    assert len({part.id for part in parts}) == len(parts)
    for group in groups(whole):
        inside = whole.parts(group)
        TopologicalSorter({a: [b for b in inside if set(a.reads) & set(b.makes)] for a in inside}).prepare()
    check_geometry(placed)
