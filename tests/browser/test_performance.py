import json

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from tests.browser.driving import export_segmenter
from tests.support import parse

pytestmark = pytest.mark.slow

NET = """net (float[1, 32, 64, 64] x) => (float[1, 32, 64, 64] y) {
    ["<b>conv</b>"] a = Conv <pads = [4, 4, 4, 4]> (x, w)  [act] b = Relu(a)  [sum] y = Add(b, a) }"""


def opened(lab, panel):
    onnx.save(parse(NET, w=np.full((32, 32, 9, 9), 0.01, np.float32)), lab.folder / "performance.onnx")
    return lab.show(f"import inspector as oi; bench = oi.explore('performance.onnx'); bench.{panel}")


def test_a_profile_names_the_bottleneck_and_its_fix_is_measured_and_applied(lab):
    panel = opened(lab, "profile")
    panel.get_by_role("button", name="Profile", exact=True).click()
    expect(panel).to_contain_text("Conv '<b>conv</b>' takes")
    panel.locator(".oi-table tbody tr").first.click()
    lab.wait_for("bench.selected", "<b>conv</b>")

    panel.get_by_role("button", name="Save Chrome trace").click()
    expect(panel).to_contain_text("Saved")
    assert json.loads((lab.folder / "profile.json").read_text())["traceEvents"]
    panel.get_by_role("button", name="Save Chrome trace").click()
    expect(panel).to_contain_text("profile.json exists already")

    panel.get_by_role("button", name="Measure").click()
    expect(panel).to_contain_text("speed-up")
    panel.get_by_role("button", name="Apply").click()
    expect(panel).to_contain_text("Out of date")
    panel.get_by_role("button", name="Profile", exact=True).click()
    panel.get_by_label("Beside the previous profile").check()
    expect(panel).to_contain_text("speedup")


def test_a_memory_plan_is_proved_and_fitted_to_a_budget(lab):
    panel = opened(lab, "memory")
    panel.get_by_role("button", name="Plan", exact=True).click()
    expect(panel).to_contain_text("The peak, 1.5 MiB, is at 'sum'")
    panel.get_by_role("button", name="Prove by running").click()
    expect(panel).to_contain_text("no tensor was overwritten")
    panel.get_by_role("button", name="Largest batch").click()
    expect(panel).to_contain_text("Batch 682 is the largest")

    panel.get_by_label("Memory of").select_option("recomputation")
    panel.get_by_role("button", name="Plan", exact=True).click()
    expect(panel).to_contain_text("An estimate from the ONNX graph")


def test_pytorchs_time_stands_beside_the_models_and_by_node_opens_on_the_slowest(lab):
    export_segmenter(lab)
    panel = lab.show("bench = oi.explore('segmenter.onnx', module, image); bench.profile")
    panel.get_by_role("button", name="Profile", exact=True).click()
    modules, kernels = panel.locator(".oi-table").first, panel.locator(".oi-table").last
    expect(modules.locator("thead")).to_contain_text("ONNXPyTorch")
    expect(modules).to_contain_text("Upsample")
    panel.get_by_label("By", exact=True).select_option("node")
    slowest = lab.evaluate("bench.profile.result.to_frame().seconds.idxmax()")
    expect(kernels.locator("td").first).to_have_text(slowest)
