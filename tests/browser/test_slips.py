"""In a real page: a slip of the user's is refused with its reason, and changes nothing else."""

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from tests.browser.driving import choose_edit, explore, node, open_tab, press, type_in
from tests.support import parse

pytestmark = pytest.mark.slow

SUMS = """g (float[2, 3] x) => (float[2, 3] y) {
    [first] p = Add (x, eps)  [computed] q = Add (p, x)  [bias] r = Add (q, w)  [last] s = Add (r, eps2)
    [soft] y = Softmax (s) }"""


@pytest.fixture
def sums(lab):
    model = parse(SUMS, eps=np.float32(0.5), eps2=np.float32(0.5), w=np.float32([1, 2, 3]))
    onnx.save(model, lab.folder / "sums.onnx")
    lab.run("import inspector as oi")
    return explore(lab, "'sums.onnx'")


def test_all_spares_computed_inputs_and_weights_and_a_refusal_goes_with_its_node(lab, sums):
    form = sums.locator(".oi-attributes-panel")
    node(sums, "first").get_by_text("Add", exact=True).click()
    type_in(form, "B", "2")
    expect(sums.locator(".oi-name")).to_contain_text("1 edit")
    press(form, "all")
    expect(form).to_contain_text("2 of 4 Add nodes")
    assert lab.evaluate("{edit.args[0] for edit in bench.editor.edits}") == {"first", "last"}

    lab.run("bench.selected = 'soft'")
    type_in(form, "axis", "7")
    expect(form.get_by_role("alert")).to_contain_text("axes -2 to 1")
    assert form.get_by_role("alert").inner_text().count("'soft'") == 1
    lab.run("bench.selected = 'bias'")
    expect(form.get_by_role("alert")).to_have_count(0)


def test_paths_may_have_quotes_and_a_folder_or_wrong_keys_are_refused(lab, sums):
    np.savez(lab.folder / "wrong keys.npz", image=np.ones((2, 3), np.float32))
    press(sums, "Inputs…")
    sums.get_by_label("Inputs", exact=True).select_option("a .npy or .npz file")
    sums.get_by_label("File", exact=True).fill('"wrong keys.npz"')
    press(sums, "Use")
    expect(sums.get_by_role("alert")).to_contain_text("holds 'image', but the model takes 'x'")
    press(sums, "Save…")
    sums.get_by_label("Save as").fill("sub/")
    press(sums, "Save")
    expect(sums.get_by_role("alert")).to_contain_text("it is a folder")
    assert not (lab.folder / "sub").exists()


def test_surgery_says_why_it_did_nothing_and_a_recipe_asks_before_its_second_time(lab, sums):
    open_tab(sums, "Surgery")
    surgery = sums.locator(".oi-surgery-panel")
    choose_edit(surgery, "Nodes", "Append to an output")
    surgery.get_by_label("Operator", exact=True).fill("ArgMax")
    press(surgery, "Apply edit")
    expect(surgery.get_by_role("alert")).to_contain_text("ArgMax needs an axis")
    choose_edit(surgery, "Rewrites", "Drop a Softmax before ArgMax")
    press(surgery, "Apply edit")
    expect(surgery).to_contain_text("no ArgMax comes before that")
    lab.run("bench.editor.undo(); bench.editor.to_float16(); bench.editor.append('ArgMax', 'y', axis=1)")
    press(surgery, "Apply edit")
    lab.wait_for("len(bench.editor.model.nodes(op='Softmax'))", 0)

    open_tab(sums, "History")
    press(sums, "Save recipe")
    expect(sums.locator(".oi-history-panel")).to_contain_text("Saved")
    press(sums, "Apply recipe")
    expect(sums.locator(".oi-question:visible")).to_contain_text("already has 3 of the 3 edits")
