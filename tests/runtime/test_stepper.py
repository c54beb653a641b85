import numpy as np
import pytest

import inspector as oi
from tests.runtime.test_trace import BRANCH, FUNCTIONS
from tests.support import parse

X = np.float32([4, -9])
CHAIN = parse(
    """g (float[2] x) => (float[2] y) {
        [neg] a = Neg(x)  [scale] b = Mul(a, w)  [root] c = Sqrt(b)  [again] d = Neg(c)  [add] y = Add(d, x)
    }""",
    w=np.float32(1),
)


def test_n_nodes_at_a_time():
    stepper = oi.step(CHAIN, X, nodes=2)
    steps = list(stepper)
    assert [step.nodes for step in steps] == [("neg", "scale"), ("root", "again"), ("add",)]
    assert [step.reason for step in steps] == ["count", "count", "end"]
    assert steps[0].values["b"].tolist() == [-4, 9]
    np.testing.assert_array_equal(stepper.outputs["y"], oi.run(CHAIN, X)["y"])


@pytest.mark.parametrize("nodes", [None, 1, 2])
def test_each_break_point_stops_once_before_its_node(nodes):
    steps = oi.step(CHAIN, X, nodes=nodes, breakpoints=["neg", "root", "add"])
    assert [step.next_node for step in steps if step.reason == "breakpoint"] == ["neg", "root", "add"]


def test_stop_at_the_first_nan_then_replace_it_and_go_on():
    stepper = oi.step(CHAIN, X, break_on_nan=True)
    step = next(stepper)
    assert (step.reason, step.nodes[-1]) == ("nan", "root")
    with pytest.raises(oi.InspectorError, match="not got that far"):
        step["d"]
    step.replace("c", np.nan_to_num(step["c"]))
    assert stepper.resume().reason == "end"
    assert stepper["y"].tolist() == [4, -12]


def test_replacing_what_was_read_goes_back_to_its_first_reader():
    stepper = oi.step(CHAIN, np.float32([4, 9]), break_on_nan=True)
    stepper.resume()
    stepper.replace("w", -4)
    assert stepper.next_node == "scale" and "c" not in stepper.to_frame().index
    stepper.resume()
    assert stepper["y"].tolist() == [0, 3]


def test_a_failing_node_can_be_given_another_value():
    stepper = oi.step(parse("g (float[2] x, int64 at) => (float y) { [pick] y = Gather(x, at) }"), (X, 5))
    with pytest.raises(oi.InspectorError, match="Gather 'pick' failed"):
        stepper.resume()
    stepper.replace("at", 1)
    assert stepper.resume()["y"] == -9


def test_it_steps_into_functions():
    inner = [step.position for step in oi.step(parse(FUNCTIONS), X, breakpoints="leak")]
    call = [step.position for step in oi.step(parse(FUNCTIONS), X, breakpoints="two")]
    assert (inner, call) == ([1, 3, 4], [2, 4])


def test_mistakes_are_named_and_change_nothing():
    stepper = oi.step(CHAIN, X)
    stepper.advance()
    for mistake, message in (
        (lambda: stepper.replace("a", [1, 2, 3]), r"shape \(2\)"),
        (lambda: stepper.replace("nope", 0), "no tensor 'nope'"),
        (lambda: oi.step(CHAIN, X, nodes=0), "1 or more"),
        (lambda: oi.step(CHAIN, X, breakpoints=["rot"]), "Did you mean 'root'"),
        (lambda: oi.step(parse(BRANCH), breakpoints=["root"]), "inside a branch"),
    ):
        with pytest.raises(oi.InspectorError, match=message):
            mistake()
    assert (stepper.position, stepper["a"].tolist()) == (1, [-4, 9])
