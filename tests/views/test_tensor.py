import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import inspector as oi
from inspector._views import tensor
from inspector._views.figure import figure_svg
from inspector._views.tensor import Survey, Window, distance, offset_text, parse_index, pooled
from inspector._views.tensor_plots import MARKS, exact_table, paint_histogram, paint_values


@settings(max_examples=60)
@given(
    arrays.arrays(np.float32, arrays.array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.floats(width=32)),
    st.tuples(st.integers(1, 5), st.integers(1, 5)),
)
def test_a_cell_holds_its_blocks_nan_or_one_of_its_extremes(plane, step):
    cells = pooled(plane, step)
    for (row, column), cell in np.ndenumerate(cells):
        block = plane[row * step[0] : (row + 1) * step[0], column * step[1] : (column + 1) * step[1]]
        assert np.isnan(cell) if np.isnan(block).any() else cell in (block.min(), block.max())


@pytest.mark.parametrize("level", [-8, 0, 8])
def test_outliers_on_either_side_show_whatever_the_level_of_the_rest(level):
    scores = np.random.default_rng(0).normal(level, 0.1, 50_000)
    scores[[123, 45_678]] = level + 5, level - 5
    survey = Survey.of(scores)
    picture = survey.picture(Window.of(scores.shape, (0,)))
    assert (picture.ours.min(), picture.ours.max()) == (level - 5, level + 5)
    assert [survey.element_at(picture, 0, at).cursor for at in (120, 45_680)] == [(123,), (45_678,)]


@pytest.mark.parametrize("shape", [(1000,), (7, 11, 13), (2, 500), (1, 3, 20, 20)])
def test_the_largest_difference_is_found_across_pieces_and_strides(shape, monkeypatch):
    monkeypatch.setattr(tensor, "_PIECE", 64)
    ours = np.random.default_rng(0).normal(size=shape)
    theirs = np.asfortranarray(ours + np.random.default_rng(1).normal(size=shape))
    assert Survey.of(ours, theirs).notable == np.unravel_index(np.abs(ours - theirs).argmax(), shape)
    ours.flat[[700, 900]] = np.nan
    survey = Survey.of(ours, theirs)
    assert (survey.notable, survey.notable_is) == (np.unravel_index(700, shape), "first NaN")


@pytest.mark.parametrize("shape", [(10_000, 10_000), (100_000_000,)])
def test_one_nan_in_a_hundred_million_shows_and_nothing_is_copied(shape):
    array = np.zeros(shape, np.float32)  # untouched pages take no memory
    array.flat[87_654_321] = np.nan
    tracemalloc.start()
    survey = Survey.of(array)
    picture = survey.picture(Window.of(shape, survey.notable))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 6
    assert picture.ours.size <= 160 * 160
    ((row, column),) = np.argwhere(np.isnan(picture.ours))
    clicked = survey.element_at(picture, row * picture.step[0], column * picture.step[1])
    assert clicked.cursor == np.unravel_index(87_654_321, shape)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((), (None, None)),
        ((1, 1000), (None, 1)),
        ((2, 1000), (None, 1)),
        ((2, 3, 32, 32), (2, 3)),
        ((1, 32, 32, 3), (1, 2)),
        ((64, 32, 3, 3), (0, 1)),
    ],
)
def test_the_first_view_fits_the_shape(shape, axes):
    window = Window.of(shape, (0,) * len(shape))
    assert (window.down, window.across) == axes


def test_rows_may_be_a_later_axis_than_columns():
    array = np.arange(24.0).reshape(2, 3, 4)
    picture = Survey.of(array).picture(Window(array.shape, (1, 2, 0), down=2, across=0))
    assert picture.ours.tolist() == array[:, 2, :].T.tolist()


def test_zooming_keeps_the_cursor_in_view_and_stops_at_the_edge():
    window = Window((1000, 40), (990, 3), 0, 1, zoom=16)
    assert (window.span(0), window.span(1)) == (range(937, 1000), range(40))


def test_distance_is_exact_for_large_integers_and_zero_for_equal_infinities():
    assert distance(np.int64([2**62, -5]), np.int64([2**62 + 1, 5])).tolist() == [1, 10]
    assert distance(np.uint8([0]), np.uint8([255])).tolist() == [255]
    assert distance(np.float32([-np.inf, np.inf]), np.float32([-np.inf, 0])).tolist() == [0, np.inf]


@pytest.mark.parametrize(
    "array",
    [
        np.array(3.0),
        np.ones((3, 3), bool),
        np.full((3, 3), np.nan, np.float16),
        np.float32([[-3.4e38, 0], [3.4e38, -np.inf]]),
        np.float64([[-1.7e308, 5e-324], [1.7e308, 0]]),
        np.arange(6).astype(ml_dtypes.bfloat16),
        np.complex64([[1j, 2], [3, 4]]),
    ],
    ids=lambda array: str(array.dtype),
)
@pytest.mark.filterwarnings("error")
def test_extreme_tensors_are_drawn_without_a_warning(array):
    survey = Survey.of(array, array.copy())
    picture = survey.picture(Window.of(array.shape, survey.notable))

    def paint(figure):
        above, below = figure.subfigures(2)
        paint_values(above, picture, "PyTorch")
        paint_histogram(below, survey, "PyTorch")

    assert "Absolute difference" in figure_svg(paint, 800, 400)[1]


def test_both_sides_share_one_colour_scale_and_nan_and_inf_have_their_own():
    ours, theirs = np.float32([[0, 1], [np.nan, np.inf]]), np.float32([[0, 1], [2, 10]])
    picture = Survey.of(ours, theirs).picture(Window.of((2, 2), (0, 0)))
    figure, svg = figure_svg(lambda figure: paint_values(figure, picture, "PyTorch"), 800, 240)
    left, right = (ax.images[0].get_array() for ax in figure.axes[:2])
    assert np.array_equal(left[0], right[0]) and not np.array_equal(left[0, 0], left[0, 1])
    colours = ["#" + bytes(round(255 * channel) for channel in pixel[:3]).hex() for pixel in right[1]]
    assert colours == [MARKS["NaN"][0], MARKS["+Inf"][0]]
    assert ">NaN<" in svg and ">+Inf<" in svg and ">-Inf<" not in svg


def test_a_figure_takes_the_pages_ink_and_keeps_names_as_text():
    svg = figure_svg(lambda figure: figure.subplots().set_title(r"<b>$\nothing{$"), 300, 200)[1]
    assert r"&lt;b&gt;$\nothing{$" in svg
    assert "currentColor" in svg and "#000000" not in svg and "<style" not in svg


def test_exact_values_have_all_their_digits_and_stay_text():
    assert ">0.33333334<" in exact_table(np.float32([1 / 3]), Window.of((1,), (0,)), "ONNX")
    assert "&lt;b&gt;" in exact_table(np.array(["<b>"], object), Window.of((1,), (0,)), "ONNX")


def test_index_and_strides_give_the_offset():
    assert offset_text((0, 0, 2, 5), (1, 1, 900, 91)) == "0×81900 + 0×81900 + 2×91 + 5×1 = 187"
    assert parse_index("[1, -1]", (2, 5)) == (1, 4)
    for text in ("2, 0", "1", "a, b"):
        with pytest.raises(oi.InspectorError, match="from 0, 0 to 1, 4"):
            parse_index(text, (2, 5))
