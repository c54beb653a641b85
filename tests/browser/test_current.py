"""In a real page: nothing out of date is shown as current, and an action does what the user saw, once."""

import io
import json
import re

import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser.driving import expect_verdict, explore, export_segmenter, node, open_tab, press, settle, type_in
from tests.support import parse
from tests.widgets.test_current import export

pytestmark = pytest.mark.slow

GATED = """
import threading
gate = threading.Event(); gate.set()
def leaky(x, mask=None):
    gate.wait()
    return torch.nn.functional.leaky_relu(x, 0.5)
x = torch.tensor([-1.0, 2.0, -0.5])
"""


@pytest.fixture(scope="module", autouse=True)
def models(running_lab):
    export_segmenter(running_lab)


@pytest.fixture
def leaky(lab):
    """A workbench on net.onnx, which matches."""
    export(lab.folder / "net.onnx", 0.5)
    lab.run(GATED)
    output = explore(lab, "'net.onnx', leaky, x")
    lab.run("bench.selected = 'act'; bench.compare()")
    expect_verdict(output, "match")
    return output


def test_a_tolerance_a_cancel_typed_inputs_and_a_deleted_variable_never_leave_an_old_match(lab, leaky):
    lab.run("gate.clear()")
    press(leaky, "Compare")
    expect_verdict(leaky, "stale")
    press(leaky.locator(".oi-verdict-panel"), "Cancel")
    expect(leaky.locator(".oi-verdict-panel")).to_contain_text("Cancelling")
    lab.run("gate.set()")
    expect(leaky.locator(".oi-stale")).to_contain_text("The last Compare was cancelled")

    type_in(leaky, "alpha", "1.4")
    lab.run("gate.clear()")
    press(leaky, "Compare")
    type_in(leaky, "atol", "0.01")
    lab.wait_for("bench._session.tolerance", ("", "0.01"))
    lab.run("gate.set()")
    expect_verdict(leaky, "mismatch")

    type_in(leaky, "alpha", "2")
    expect_verdict(leaky, "stale")
    type_in(leaky, "atol", "1")
    press(leaky, "Undo")
    expect_verdict(leaky, "match")

    press(leaky, "Inputs…")
    leaky.get_by_label("Variable").fill("(x, True)")
    expect(leaky.locator(".oi-inputs-panel")).to_contain_text("not in use yet")
    type_in(leaky, "alpha", "0.5")
    press(leaky, "Compare")
    expect_verdict(leaky, "match")
    expect(leaky.locator(".oi-inputs-panel")).to_contain_text("In use, from (x, True)")
    lab.run("opened, gate = gate, []")
    press(leaky, "Compare")
    expect(leaky.locator(".oi-stale")).to_contain_text("The last Compare failed")
    lab.run("gate = opened")
    press(leaky, "Compare")
    expect_verdict(leaky, "match")
    lab.show("del x", clear=False)
    expect_verdict(leaky, "stale")
    expect(leaky.locator(".oi-stale")).to_contain_text("'x' was deleted")


def test_a_hook_a_patched_forward_and_a_variable_assigned_again_end_a_match(lab):
    export(lab.folder / "hooked.onnx", 0.5)
    lab.run("net, x = torch.nn.LeakyReLU(0.5), torch.tensor([-1.0, 2.0, -0.5])")
    output = explore(lab, "'hooked.onnx', net, x")
    for source, verdict in (
        ("pass", "match"),
        ("hook = net.register_forward_hook(lambda module, inputs, y: 2 * y)", "mismatch"),
        ("hook.remove()", "match"),
        ("net.forward = torch.neg", "mismatch"),
        ("net = torch.nn.LeakyReLU(0.5)", "match"),
    ):
        lab.show(source, clear=False)
        expect(output.locator(".oi-toolbar .oi-verdict:not([data-verdict=stale])")).to_have_count(0)
        press(output, "Compare")
        expect_verdict(output, verdict)
        settle(lab, output)


def test_a_new_export_is_noticed_and_saving_is_told_truly(lab, leaky):
    lab.run("bench.editor.rename('y', 'scores')")
    export(lab.folder / "net.onnx", 0.25)
    lab.page.mouse.move(0, 0)
    leaky.locator(".oi-name").hover()
    press(leaky, "Open the new file")
    expect(leaky.get_by_label("alpha", exact=True)).to_have_value("0.25")
    press(leaky, "Compare")
    expect_verdict(leaky, "mismatch")
    assert lab.evaluate("bench.editor.model.outputs") == ("scores",)

    press(leaky, "Save…")
    leaky.get_by_label("Save as").fill("net.onnx")
    press(leaky, "Save")
    press(leaky, "Overwrite")
    expect(leaky.locator(".oi-save-panel")).to_contain_text("Saved")
    press(leaky, "Undo")
    expect(leaky.locator(".oi-name")).to_contain_text("not saved")
    expect(leaky.locator(".oi-save-panel")).not_to_contain_text("Saved")
    press(leaky, "Open…")
    press(leaky, "Open")
    expect(leaky.locator(".oi-question:visible")).to_contain_text("The open model is not saved")


def test_values_memory_and_profile_follow_the_same_rule(lab, leaky):
    lab.show("x *= 2", clear=False)
    open_tab(leaky, "Values")
    press(leaky, "Run the model")
    readout = leaky.locator(".oi-values-panel .oi-readout")
    expect(readout).to_contain_text("value 4.0")
    lab.show("x *= 2; bench.compare();", clear=False)
    expect(readout).to_contain_text(re.compile(r"ONNX (-2|8)\.0"))

    open_tab(leaky, "Memory")
    press(leaky, "Plan")
    expect(leaky.locator(".oi-memory-panel")).to_contain_text("The peak")
    lab.show("x *= 2", clear=False)
    expect(leaky.locator(".oi-memory-panel .oi-stale")).to_contain_text("The inputs have changed")

    open_tab(leaky, "Profile")
    profile = leaky.locator(".oi-profile-panel")
    press(profile, "Profile")
    expect(profile.locator(".oi-result")).to_be_visible()
    press(leaky, "Open…")
    type_in(leaky.locator(".oi-file-panel"), "File", "segmenter.onnx")
    expect(profile.locator(".oi-stale")).to_contain_text("Another model was opened")
    lab.run("small = image[..., :40]")
    press(leaky, "Inputs…")
    leaky.get_by_label("Inputs", exact=True).select_option("a notebook variable")
    type_in(leaky, "Variable", "small")
    press(profile, "Profile")
    expect(profile.get_by_role("alert")).to_contain_text("“Set sizes” under Open")
    lab.show("small = image", clear=False)
    press(profile, "Profile")
    profile.get_by_label("Beside the previous profile").check()
    expect(profile).to_contain_text(re.compile("before: net.onnx.*after: segmenter.onnx"))


def test_an_appended_argmax_is_applied_once_and_named_in_both_panels(lab, leaky):
    open_tab(leaky, "Surgery")
    leaky.get_by_label("Edit", exact=True).select_option("Append to an output")
    leaky.get_by_label("Operator", exact=True).fill("ArgMax")
    leaky.get_by_label("Attributes", exact=True).fill("axis=0")
    leaky.get_by_role("button", name="Apply edit").dblclick(delay=150)
    expect(leaky.locator(".oi-surgery-panel")).to_contain_text("Applied")
    press(leaky, "Compare")
    expect(leaky.locator(".oi-verdict-panel")).to_contain_text(
        "append('ArgMax', 'y', axis=0). Compare judges the model as it is"
    )
    open_tab(leaky, "History")
    press(leaky, "Measure drift")
    expect(leaky.locator(".oi-history-panel")).to_contain_text("Not checked")
    for name in ("fix.v1", "fix.v2"):
        leaky.get_by_label("Recipe or script").fill(name)
        press(leaky, "Save script")
        expect(leaky.locator(".oi-history-panel")).to_contain_text(f"{name}.py")
    press(leaky, "Save script")
    expect(leaky.get_by_role("button", name="Overwrite")).to_be_visible()
    leaky.get_by_label("Recipe or script").fill("other")
    expect(leaky.get_by_role("button", name="Overwrite")).to_be_hidden()
    assert lab.evaluate("len(bench.editor.edits)") == 1


def test_split_a_conv_keeps_its_channels_when_a_tensor_is_named_output(lab):
    text = "g (float[1, 4, 3, 3] x) => (float[1, 4, 3, 3] output) { [conv] output = Conv (x, w) }"
    onnx.save(parse(text, w=np.ones((4, 4, 1, 1), np.float32)), lab.folder / "conv.onnx")
    panel = lab.show("bench = oi.explore('conv.onnx'); bench.surgery")
    panel.get_by_label("Kind").select_option("Rewrites")
    panel.get_by_label("Edit", exact=True).select_option("Split a Conv")
    expect(panel.get_by_label("Channels")).to_be_visible()
    lab.run("bench.selected = 'conv'")
    expect(panel.get_by_label("Node")).to_have_value("conv")
    press(panel, "Apply edit")
    expect(panel).to_contain_text("by='input'")


def test_a_double_click_applies_one_fix(lab):
    text = "g (float[3] x) => (float[3] y) { [a] p = Cast <to = 1> (x)  [b] q = Cast <to = 1> (p)  y = Relu (q) }"
    onnx.save(parse(text), lab.folder / "casts.onnx")
    panel = lab.show("bench = oi.explore('casts.onnx'); bench.findings")
    fix = panel.get_by_role("button", name="Apply this fix")
    expect(panel).to_contain_text("Measured")
    fix.click()
    expect(panel).to_contain_text(re.compile("Cast 'b'.*Measured"))
    fix.dispatch_event("click", {"detail": 2})  # a slow double click, on a quick kernel
    panel.get_by_label("Target").select_option("barracuda")
    expect(panel).to_contain_text("for Barracuda")
    assert lab.evaluate("len(bench.editor.edits)") == 1


def test_the_form_keeps_keys_order_entries_and_refusals(lab):
    output = explore(lab, "'segmenter.onnx'")
    form = output.locator(".oi-attributes-panel")
    node(output, "/up/Resize").click()
    form.get_by_label("antialias", exact=True).press("r")
    order = form.locator(".oi-field-name").all_inner_texts()
    type_in(form, "extrapolation_value", "1")
    following = form.get_by_label("cubic_coeff_a", exact=True)
    following.fill("-0.5")
    expect(output.locator(".oi-name")).to_contain_text("1 edit")
    following.press("Enter")
    expect(output.locator(".oi-name")).to_contain_text("2 edits")
    assert form.locator(".oi-field-name").all_inner_texts() == order
    assert lab.page.evaluate("notebook.content.activeCell.model.type") == "code"

    node(output, "/conv/Conv").click()
    expect(form).to_contain_text("/conv/Conv")
    lab.run("""
import threading
busy, release = threading.Event(), threading.Event()
def hold():
    with bench._session.lock:
        busy.set(); release.wait(60)
threading.Thread(target=hold).start(); busy.wait()
threading.Timer(2, release.set).start()""")
    node(output, "/head/Conv").click()
    field = form.get_by_label("dilations", exact=True).element_handle()
    heading = form.locator(".oi-text").first.inner_text()
    field.evaluate("(input) => { input.value = '2, 2'; input.dispatchEvent(new Event('change')); }")
    meant = "/conv/Conv" if "/conv/Conv" in heading else "/head/Conv"
    lab.wait_for("bench.editor.edits[-1].args", (meant,))

    expect(form).to_contain_text("/head/Conv")
    form.get_by_label("group", exact=True).fill("3")
    node(output, "/up/Resize").click()
    expect(form.get_by_label("mode", exact=True)).to_be_visible()
    expect(form.get_by_role("alert")).to_contain_text("group of '/head/Conv' was not changed")

    node(output, "/head/Conv").click()
    expect(form.get_by_label("group", exact=True)).to_have_value("3")
    edits = lab.evaluate("len(bench.editor.edits)")
    press(form.locator(".oi-field", has=lab.page.get_by_label("group", exact=True)), "all")
    expect(form.get_by_role("alert")).to_contain_text("group of the Conv nodes was not changed")
    assert lab.evaluate("len(bench.editor.edits)") == edits


def test_search_filters_and_labels_read_as_the_tables_do(lab):
    text = """g (float[1, 3, h, w] x) => (float[1, 3, ?, ?] y) {
        [pad] padded = Pad (x, pads)  [pool] y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (padded) }"""
    onnx.save(parse(text, pads=np.int64([0, 0, 1, 1, 0, 0, 1, 1])), lab.folder / "padded.onnx")
    output = explore(lab, "'padded.onnx'")
    expect(output.locator(".og-viewer")).to_contain_text("1×3×(h + 2)×(w + 2)")
    for query, found in (("strides=(2, 2)", "pool"), ("padded", "pad")):
        output.locator(".og-search input").fill(query)
        expect(output.locator(".og-match")).to_have_count(1)
        output.locator(".og-match").click()
        lab.wait_for("bench.selected", found)
    weights = {f"w{n}": np.zeros((n, 30000), np.float32) for n in range(1, 14)}
    onnx.save(parse("g () => (float[1, 30000] y) { y = Neg (w1) }", **weights), lab.folder / "weights.onnx")
    table = lab.show("oi.explore('weights.onnx').tensors")
    for query, count in (("bytes>1MiB", 5), ("shape=(2, 30000)", 1)):
        table.get_by_label("Filter rows").fill(query)
        expect(table.locator("tbody tr")).to_have_count(count)


def test_netrons_properties_follow_the_selection(lab):
    output = lab.show("bench = oi.explore('segmenter.onnx'); bench.netron")
    output.locator("iframe[data-ready]").wait_for()
    frame = output.frame_locator("iframe")
    frame.locator(".graph-node", has_text="Relu").click()
    expect(frame.locator("#sidebar")).to_contain_text("/Relu")
    lab.run("bench.selected = '/up/Resize'")
    expect(frame.locator("#sidebar")).to_contain_text("half_pixel")
    lab.run("bench.editor.set_attributes('/up/Resize', mode='cubic')")
    expect(frame.locator("#sidebar")).to_contain_text("cubic")


def test_graph_verdict_cause_and_repair_are_in_view_together(lab):
    size = lab.page.viewport_size
    lab.page.set_viewport_size({"width": 1280, "height": 800})
    try:
        output = explore(lab, "'segmenter.onnx', module, image")
        lab.run("bench.editor.set_attributes('/up/Resize', mode='nearest'); bench.compare()")
        expect(output.locator(".oi-ports")).to_contain_text("(1, 8, 48, 48)strides (18432, 2304, 48, 1)")
        expect(output.locator(".oi-source mark")).to_contain_text("self.up(")
        repair = output.get_by_role("button", name="Repair", exact=True)
        parts = (".og-viewer", ".oi-verdict-panel .oi-reason", ".oi-ports", ".oi-source")
        for part in (*map(output.locator, parts), repair):
            expect(part).to_be_in_viewport(ratio=0.99)
        press(output, "Experiments")
        expect(output.locator(".oi-verdict-panel tbody")).to_contain_text("linear")
    finally:
        lab.page.set_viewport_size(size)


def saved_verdict(lab):
    cells = json.loads(lab.save_notebook().read_text())["cells"]
    return re.search(r'data-verdict=\\"(\w+)', json.dumps(cells))[1]


def test_the_saved_verdict_survives_reopening_and_shows_after_a_restart(lab):
    export(lab.folder / "reload.onnx", 0.5)
    export(lab.folder / "reference.onnx", 0.5)
    lab.open_notebook("reload.ipynb")
    try:
        lab.run("import inspector as oi")
        output = explore(lab, "'reload.onnx', 'reference.onnx'")
        lab.run("bench.selected = 'act'; bench.compare()")
        settle(lab, output)
        expect(lab.page.locator(f"#{lab.page.evaluate('notebook.id')} .oi-saved")).to_contain_text("match")
        assert saved_verdict(lab) == "match"
        lab.page.evaluate("() => notebook.dispose()")
        lab.open_notebook("reload.ipynb")
        output = lab.page.locator(f"#{lab.page.evaluate('notebook.id')}")
        type_in(output, "alpha", "1.4")
        press(output, "Compare")
        expect_verdict(output, "mismatch")
        settle(lab, output)
        expect(output.locator(".oi-saved")).to_contain_text("cause")
        expect(output.locator(".oi-saved")).to_be_hidden()
        assert saved_verdict(lab) == "mismatch"

        lab.page.evaluate("() => notebook.sessionContext.restartKernel()")
        expect(output.locator(".oi-saved img")).to_be_visible()
        expect(output.locator(".oi-saved")).to_contain_text("Run the cell again")
        expect(output.locator(".jupyter-widgets-disconnected:visible")).to_have_count(0)

        lab.save_notebook()
        lab.page.evaluate("() => notebook.dispose()")
        lab.open_notebook("reload.ipynb")
        output = lab.page.locator(f"#{lab.page.evaluate('notebook.id')}")
        expect(output.get_by_text("model not found")).to_be_attached()
        expect(output.get_by_text("model not found")).to_be_hidden()
        lab.set_theme("dark")
        corner = Image.open(io.BytesIO(output.locator(".oi-saved img").screenshot())).convert("L").getpixel((3, 3))
        lab.set_theme("light")
        assert corner < 50
    finally:
        lab.page.evaluate("async () => { await notebook.sessionContext.shutdown(); notebook.dispose(); }")
        lab.open_notebook("test.ipynb")
