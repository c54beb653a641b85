import html
import re

import pytest

import inspector as oi
from tests.shadow.cases import only_the_first_token_is_right
from tests.shadow.cases._sequence import prompts
from tests.widgets.driving import control, controls, enter, message, press, wait, words

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return only_the_first_token_is_right.build(tmp_path_factory.mktemp("decoder"))


@pytest.fixture(scope="module")
def shadow(case):
    with oi.shadow(case.files) as shadow:
        case.program()
    return shadow


def load_call(bench, number):
    bench.calls._table._handle({"select": number})
    wait(bench)


def test_a_shadow_opens_at_the_call_that_departs_and_marks_the_first_other_token(shadow):
    bench = oi.explore(shadow)
    wait(bench)
    assert (bench._pages.current, bench.result.cause, bench.selected) == ("Calls", shadow.cause, shadow.culprit)
    assert bench.editor.model is shadow.model and "Call 0 is the first that departs" in words(bench)
    marked = re.findall("<mark>(.*?)</mark>", bench.calls._texts.value)
    assert [int(token) for token in marked] == [shadow.token.reference[0].id, shadow.token.model[0].id]
    assert message(bench) == ""


def test_a_click_loads_a_call_and_repair_mends_all_calls(shadow):
    bench = oi.explore(shadow)
    wait(bench)
    load_call(bench, 3)
    assert bench._session.inputs["input_ids"].shape == (1, 1) and "call 3 alone" in words(bench)
    assert "Out of date" not in words(bench.calls) and bench.calls._table.selected == 3
    load_call(bench, 0)
    press(bench, "Repair")
    assert bench.result.verdict == "match" and "All match" in words(bench.calls)
    press(bench, "Undo")
    assert "Out of date" in words(bench.calls)


def test_comparing_a_decoder_adds_the_calls_tab(case):
    bench = oi.explore(case.file, next(iter(case.files)), prompts(5))
    assert "Calls" not in bench._pages.titles
    press(bench, "Compare")
    assert "Calls" in bench._pages.titles and "9 calls" in words(bench.calls)
    assert not control(bench, "Repair").disabled and not controls(bench.calls, "Discard and open")


def test_a_shadow_takes_no_other_reference(shadow):
    with pytest.raises(oi.InspectorError, match="its own reference"):
        oi.explore(shadow, "other.onnx")


def test_a_report_covers_a_shadow(shadow):
    report = oi.report(shadow)
    assert (report.model, report.comparison.cause) == (shadow.model, shadow.cause)
    assert re.findall("<h2>(.*?)</h2>", report.html)[-3:] == ["Calls", "Model", "Versions"]
    assert html.escape(shadow.summary.splitlines()[0]) in report.html


def test_a_loaded_call_does_not_keep_an_earlier_tolerance(shadow):
    bench = oi.explore(shadow)
    wait(bench)
    enter(bench.comparison, "atol", "1000")
    load_call(bench, 3)
    assert bench.result.verdict == "match"
    enter(bench.comparison, "atol", "")
    assert bench.compare().verdict == "mismatch" and "Out of date" in words(bench.calls)


def test_a_loaded_call_brings_its_runtime(shadow, cell):
    bench = oi.explore(shadow)
    wait(bench)
    cell("import inspector as oi; plain = oi.Runtime(optimize=False)")
    enter(bench, "Runtime", "plain (variable)")
    assert "The runtime has changed" in words(bench.calls)
    load_call(bench, 3)
    assert (control(bench, "Runtime").value, bench._session.runtime) == ("onnxruntime", None)
