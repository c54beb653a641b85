import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inspector._shapes.sizes import evaluate, lowest, maximum, minimum, named, shown, unknown_size

a, b = named("a"), named("b")
OPERATIONS = [
    *((each, each) for each in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
    (minimum, min),
    (maximum, max),
]
trees = st.recursive(
    st.sampled_from(["a", "b"]) | st.integers(-4, 9),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=8,
)


def both_ways(tree, axes):
    if not isinstance(tree, tuple):
        return (named(tree), axes[tree]) if isinstance(tree, str) else (tree, tree)
    (symbolic, plain), left, right = tree
    (x, m), (y, n) = both_ways(left, axes), both_ways(right, axes)
    if plain in (operator.floordiv, operator.mod) and n <= 0:
        return x, m
    return symbolic(x, y), plain(m, n)


@settings(max_examples=600)
@given(trees, st.integers(1, 40), st.integers(1, 40))
def test_an_expression_its_text_and_its_bounds_agree_with_plain_arithmetic(tree, first, second):
    axes = {"a": first, "b": second}
    size, number = both_ways(tree, axes)
    assert evaluate(size, axes) == number
    assert eval(str(shown(size)), axes) == number
    assert lowest(size) <= number <= -lowest(-size)


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (a + a, "2*a"),
        (a * b * 384 // (b * 32), "12*a"),
        ((a * b + b) // (a + 1), "b"),
        (((a - 1) // 2 + 1 - 1) // 2 + 1, "(a + 3)//4"),
        (maximum(minimum(a, 512), a), "a"),
        (minimum(a // 2, a), "a//2"),
        (named("past + 1"), "past + 1"),
        (named("past + 1") * 2, "2*(past + 1)"),
        (unknown_size() * a, None),
    ],
)
def test_expressions_are_simplified(size, text):
    assert shown(size) == text


def test_an_expression_that_keeps_growing_becomes_unknown():
    size = a
    for step in range(300):
        size = (size * b + step) // (a + 2)
    assert shown(size) is None
