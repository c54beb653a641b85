"""The Calls and Accuracy panels, the choice of runtime, and their reports."""

import re

import onnx
import pytest
from playwright.sync_api import expect

from tests.browser.driving import expect_verdict, explore, open_report, open_tab, press, settle
from tests.support import parse
from tests.widgets.test_current import export

pytestmark = pytest.mark.slow

SHADOW = """
import pathlib, inspector as oi
from tests.shadow.cases import only_the_first_token_is_right
pathlib.Path("decoder").mkdir(exist_ok=True)
case = only_the_first_token_is_right.build(pathlib.Path("decoder"))
with oi.shadow(case.files) as shadow:
    case.program()
"""
TWO_FILES = """
import torch, inspector as oi
first, second = torch.nn.LeakyReLU(0.5), torch.nn.LeakyReLU(0.5)
with oi.shadow({first: "first.onnx", second: "second.onnx"}) as two:
    second(first(torch.tensor([-1.0, 2, -3])))
"""
QUANTISED = """
import functools, pathlib, inspector as oi
from tests.accuracy import networks as _networks
_float = _networks.uneven_weights()
_networks.quantized(_float, pathlib.Path(), _networks.SAMPLES)
pairs = [(sample, _networks.run(_float, sample)[0].argmax(1)) for sample in _networks.SAMPLES]
accuracy = functools.partial(lambda outputs, label, axis: (outputs[0].argmax(axis) == label).mean(), axis=1)
"""


def test_a_shadows_calls_are_plotted_marked_loaded_and_reported(lab, offline_page):
    lab.run(SHADOW)
    output = explore(lab, "shadow")
    calls = output.locator(".oi-calls-panel")
    expect_verdict(output, "mismatch")
    expect(calls).to_contain_text("Call 0 is the first that departs")
    expect(calls.locator(".oi-plot svg")).to_contain_text("relative error")
    tokens = lab.evaluate("[str(side[0].id) for side in (shadow.token.reference, shadow.token.model)]")
    expect(calls.locator(".oi-texts mark")).to_have_text(tokens)
    calls.locator("tbody tr", has=lab.page.locator("td:first-child", has_text=re.compile("^3$"))).click()
    lab.wait_for("bench._session.call", 3)
    press(output, "Compare")
    settle(lab, output)
    expect_verdict(output, "mismatch")
    expect(calls).to_contain_text("Call 0 is the first that departs")

    report = open_report(lab, offline_page, "shadow")
    expect(report.get_by_role("heading", name="Calls", exact=True)).to_be_visible()
    expect(report).to_contain_text("cause: state")


def test_repair_mends_both_files_and_a_call_of_a_sound_one_gives_no_match(lab):
    export(lab.folder / "first.onnx", 0.75)
    export(lab.folder / "second.onnx", 0.25)
    lab.run(TWO_FILES)
    output = explore(lab, "two")
    calls, in_view = output.locator(".oi-calls-panel"), output.get_by_label("File in view").locator("option:checked")
    expect(output.locator(".oi-verdict-panel")).to_contain_text("cause: attribute")
    settle(lab, output)
    press(output, "Repair")
    expect(calls).to_contain_text("All match")
    expect(output.locator(".oi-name")).to_contain_text("2 of 2 not saved")
    calls.locator("tbody tr", has_text="second.onnx").click()
    expect(in_view).to_contain_text("second.onnx")
    press(output, "Undo")
    calls.locator("tbody tr", has_text="first.onnx").click()
    expect(in_view).to_contain_text("first.onnx")
    expect_verdict(output, "mismatch")
    expect(calls).to_contain_text("Call 1 is the first that departs")
    assert output.locator(".oi-toolbar").bounding_box()["height"] < 40  # one line

    settle(lab, output)
    press(output, "Open…")
    press(output, "Open")
    press(output, "Discard and open")
    expect(output.locator(".oi-toolbar .oi-verdict")).to_have_count(0)
    press(output, "Compare")
    expect(calls).to_contain_text("Call 0 is the first that departs")


def test_accuracy_is_evaluated_drawn_recovered_undone_and_reported(lab, offline_page):
    lab.run(QUANTISED)
    output = explore(lab, "'int8.onnx', 'float.onnx'")
    open_tab(output, "Accuracy")
    panel = output.locator(".oi-accuracy-panel")
    panel.get_by_label("Samples").select_option("pairs")
    panel.get_by_label("Metric").select_option("accuracy")
    press(panel, "Evaluate")
    worst = panel.locator(".oi-table tbody tr").first
    expect(worst).to_contain_text(re.compile("down.*weight channels"))
    expect(output.locator(".og-legend")).to_contain_text("damage")
    worst.click()
    expect(output.locator(".og-item.og-selected")).to_have_attribute("data-node", "down")
    before = lab.evaluate("bench.accuracy.result.drop")
    assert before > 0.05

    panel.get_by_label("Allowed drop").fill("0.03")
    press(panel, "Recover")
    expect(panel).to_contain_text("Found a model within the allowed drop of 0.03")
    assert lab.evaluate("bench.accuracy.result.model is bench.editor.model and bench.accuracy.result.drop <= 0.03")
    settle(lab, output)
    press(panel, "Use the worst sample as inputs")
    expect(panel).to_contain_text("the reference is the Original")
    assert lab.evaluate("bench._session.reference") == "float.onnx"
    press(panel, "Undo recovery")
    expect(panel).not_to_contain_text("Found a model")
    settle(lab, output)
    assert lab.evaluate("(bench.editor.edits, bench.accuracy.result.drop)") == ((), before)
    expect(panel.locator(".oi-stale")).to_have_count(0)

    report = open_report(lab, offline_page, "bench.accuracy.result")
    expect(report).to_contain_text(f"a drop of {before:.3g}")
    expect(report.get_by_role("heading", name="Evaluation")).to_be_visible()


def test_the_toolbar_chooses_the_runtime_and_a_report_names_the_edits(lab, offline_page):
    pytest.importorskip("cv2")
    onnx.save(parse("g (float[1, 3] x) => (float[1, 3] y) { [soft] y = Softplus (x) }"), lab.folder / "soft.onnx")
    lab.run("import torch, inspector as oi")
    output = explore(lab, "'soft.onnx', torch.nn.Softplus(), torch.tensor([[1.0, 50, 200]])")
    press(output, "Compare")
    expect_verdict(output, "match")
    output.get_by_label("Runtime").select_option("OpenCV")
    expect(output.locator(".oi-stale")).to_contain_text("The runtime has changed")
    press(output, "Compare")
    expect_verdict(output, "nonfinite")  # OpenCV's Softplus overflows
    expect(output.locator(".oi-verdict-panel")).to_contain_text("cause: runtime")
    settle(lab, output)
    lab.run("bench.editor.rename('y', 'scores'); bench.compare()")

    report = open_report(lab, offline_page, "bench.editor.model, results=[bench.result]")
    expect(report.locator("h1")).to_contain_text("soft.onnx, after 1 edit")
    expect(report).to_contain_text("This report is about the edited model")
