import math

import numpy as np
import pandas as pd
import pytest

import inspector as oi
from inspector._views.overlay import NOT_FINITE, as_overlay, findings_overlay
from inspector._views.scale import DARK_RAMP, RAMP, Scale, ramp_colour
from tests.views.graphs import control_flow, texts, transformer

LAYER = "/encoder/layers.{}/attention/{}".format


def series(values, **attrs):
    result = pd.Series(values, name="measure")
    result.attrs = attrs
    return result


def badges(model, overlay, **options):
    return texts(oi.draw(model, overlay=overlay, **options).svg, "og-value")


def test_a_closed_group_shows_the_largest_or_the_sum():
    values = {LAYER(1, "Softmax"): 2, LAYER(1, "Constant"): 3, LAYER(4, "Mul"): 7, LAYER(5, "Mul"): np.nan}
    assert badges(transformer(12), series(values)) == ["3", "7"]
    assert badges(transformer(12), series(values, combine="sum")) == ["5", "7"]


def test_a_closed_group_shows_the_worst_category():
    findings = [
        oi.Finding("r", severity, LAYER(2, op), "")
        for severity, op in (("error", "Mul"), ("info", "Mul"), ("info", "Add"))
    ]
    assert badges(transformer(12), findings_overlay(findings)) == ["error"]
    grades = pd.Categorical(["high", "low"], ["low", "high"], ordered=True)
    assert badges(transformer(12), pd.Series(grades, [LAYER(2, "Mul"), LAYER(2, "Add")])) == ["high"]
    assert badges(transformer(12), pd.Series({LAYER(2, "Mul"): False, LAYER(2, "Add"): True})) == ["True"]


def test_the_time_of_a_loop_is_not_added_to_that_of_its_body():
    times = {"loop": 0.004, "step": 0.003, "negate": 2e-6}
    assert badges(control_flow(), series(times, combine="sum", unit="seconds"), boxes=1) == ["2 µs", "4 ms"]


def test_rows_for_one_node_are_combined():
    sizes = pd.Series([1024, 2048], ["relu", "relu"])
    sizes.attrs = {"combine": "sum", "unit": "bytes"}
    assert badges(control_flow(), sizes) == ["3.0 KiB"]


def test_rounding_noise_stays_pale_and_a_value_that_is_not_finite_stands_apart():
    values = {"a": 0.0, "b": 3e-7, "c": 1e-3, "d": 50.0, "e": math.inf}
    scale = Scale(as_overlay(series(values, unit="error")), values.values())
    assert [scale.colour(value) for value in values.values()] == [RAMP[0], RAMP[0], RAMP[2], RAMP[-1], NOT_FINITE]
    assert [label for _, label in scale.legend()] == ["1e-6", "1e-4", "1e-2", "1", "NaN/Inf"]


@pytest.mark.parametrize(("ramp", "sign"), [(RAMP, -1), (DARK_RAMP, 1)])
def test_a_ramp_moves_steadily_away_from_the_page_so_that_it_reads_without_hue(ramp, sign):
    lightness = [np.dot([0.3, 0.59, 0.11], list(bytes.fromhex(ramp_colour(step / 20, ramp)[1:]))) for step in range(21)]
    assert np.all(np.sign(np.diff(lightness)) == sign)


@pytest.mark.parametrize("values", [[0, 0], [-3, -3], [-1e308, 1e308], [1e-300, 5], [-math.inf, 1], [np.nan, None]])
def test_any_numbers_get_colours_and_a_legend(values):
    shown = texts(oi.draw(control_flow(), overlay=series(dict(zip(["relu", "step"], values)))).svg)
    assert "measure" in shown
    assert not any("nan" in text for text in shown if text)


def test_a_wrong_overlay_says_what_would_do():
    with pytest.raises(oi.InspectorError, match="one column"):
        oi.draw(control_flow(), overlay=pd.DataFrame({"a": [1]}))
    with pytest.raises(oi.InspectorError, match=r"names no node.*'relu'"):
        oi.draw(control_flow(), overlay=pd.Series([1, 2]))
