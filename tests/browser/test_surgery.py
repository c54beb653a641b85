import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from tests.support import parse

pytestmark = pytest.mark.slow

NET = """net (float[1, 4, 6, 6] x) => (float[1, 4, 6, 6] y) {
    ["<b>conv</b>"] c = Conv (x, w)
    [act] y = Relu (c)
}"""


def test_edits_are_made_on_the_selection_then_measured_listed_and_undone(lab):
    onnx.save(parse(NET, w=np.arange(16, dtype=np.float32).reshape(4, 4, 1, 1)), lab.folder / "surgery.onnx")
    panel = lab.show("import inspector as oi; bench = oi.explore('surgery.onnx'); bench.surgery")
    lab.run("bench.selected = '<b>conv</b>'")
    panel.get_by_label("Kind").select_option("Rewrites")
    panel.get_by_label("Edit", exact=True).select_option("Split a Conv")
    expect(panel.get_by_label("Node")).to_have_value("<b>conv</b>")
    panel.get_by_label("Parts").press("Enter")
    expect(panel).to_contain_text("2 nodes became 5.")

    history = lab.show("bench.history", clear=False)
    expect(history).to_contain_text("split_conv('<b>conv</b>', parts=2, by='input')")
    history.get_by_role("button", name="Measure drift").click()
    lab.wait_for("bench.history.result is not None and bench.history.result.original.verdict", "match")
    history.get_by_role("button", name="Diff", exact=True).click()
    expect(history).to_contain_text("3 nodes added")
    history.get_by_role("button", name="Undo").click()
    expect(history).to_contain_text("Out of date")
    lab.wait_for("len(bench.editor.edits)", 0)
