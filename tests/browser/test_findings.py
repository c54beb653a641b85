import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from tests.support import parse

pytestmark = pytest.mark.slow

NET = """net (float[1, 2, 6, 6] x) => (float[1, 2, 24, 24] y) {
    ["<b>cast</b>"] c = Cast <to = 1> (x)
    [near] n = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (c, "", s)
    [smooth] y = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (n, "", s)
}"""


def test_findings_are_selected_fixed_and_undone(lab):
    onnx.save(parse(NET, s=np.float32([1, 1, 2, 2])), lab.folder / "findings.onnx")
    panel = lab.show("import inspector as oi; bench = oi.explore('findings.onnx'); bench.findings")
    expect(panel).to_contain_text("Cast '<b>cast</b>' casts float32 to itself. Measured")

    panel.get_by_label("Target").select_option("barracuda")
    expect(panel).to_contain_text("2 warnings, 2 info for Barracuda 3.0.1. 3 can be fixed")
    panel.get_by_text("changes outputs", exact=True).click()
    lab.wait_for("bench.selected", "smooth")
    expect(panel).to_contain_text("the outputs move by up to")

    panel.get_by_role("button", name="Apply this fix").click()
    expect(panel).to_contain_text("1 warning, 1 info for Barracuda 3.0.1. 2 can be fixed")
    panel.get_by_role("button", name="Apply all safe fixes").click()
    expect(panel).to_contain_text("No findings for Barracuda")
    panel.get_by_role("button", name="Undo").click()
    lab.wait_for("len(bench.editor.edits)", 1)
    expect(panel).to_contain_text("1 warning, 1 info")

    panel.get_by_label("Target").select_option("a file…")
    panel.get_by_label("File").fill("missing.toml")
    expect(panel.get_by_role("alert")).to_contain_text("missing.toml")
    expect(panel.get_by_text("1 warning, 1 info")).to_be_hidden()


def test_operators_that_a_target_lacks_are_all_rewritten_by_one_press(lab):
    model = parse("g (float[1, 3, h, w] x) => (float[1, 3, h, w] y) { a = HardSwish (x)  y = Gelu (a) }")
    model.opset_import[0].version = 20
    onnx.save(model, lab.folder / "activations.onnx")
    panel = lab.show("import inspector as oi; oi.explore('activations.onnx').findings")
    panel.get_by_label("Target").select_option("barracuda")
    expect(panel.get_by_text("safe", exact=True)).to_have_count(2)
    panel.get_by_role("button", name="Apply all safe fixes").click()
    expect(panel).to_contain_text("No findings for Barracuda")
