"""Source, Verify and Export in a real page, and keys that must not cost the user's work."""

import pytest
from playwright.sync_api import expect

from tests.browser.driving import expect_verdict, explore, export_segmenter, node, open_report, open_tab, press, settle

pytestmark = pytest.mark.slow

PIPELINES = """
import pathlib
from tests.pipelines.cases import other_label_for_colourful_photos
app = other_label_for_colourful_photos.build(pathlib.Path())
pipelines = oi.compare_pipelines(app.deployed, app.reference, app.samples)
"""


@pytest.fixture(scope="module", autouse=True)
def models(running_lab):
    export_segmenter(running_lab)
    running_lab.run("from tests.widgets.gated import traced; gated, sample = traced('gated.onnx')")


def test_source_follows_the_selection_and_marks_the_condition_that_verify_finds(lab):
    output = explore(lab, "'gated.onnx', gated, sample")
    open_tab(output, "Source")
    press(output, "Compare")
    gelu = output.locator(".oi-line", has_text="gelu")
    expect(gelu.locator(".oi-margin")).to_contain_text("strides (20, 4, 1)")
    gelu.click()
    expect(node(output, "/Tanh")).to_contain_class("og-marked")
    lab.run("bench.selected = '/Softmax'")
    expect(output.locator(".oi-line[aria-selected=true]")).to_contain_text("softmax")
    expect(output.locator(".og-marked, .oi-code b")).to_have_count(0)

    press(output, "Verify")
    expect_verdict(output, "mismatch")
    expect(output.locator(".oi-line.oi-marked.oi-bad", has_text="> 12")).to_contain_text("condition: differs")
    inputs = output.locator(".oi-verification-panel .oi-table").first
    inputs.get_by_label("Filter rows").fill("verdict=match")
    expect(inputs).not_to_contain_text("mismatch")
    inputs.locator("tbody tr").first.click()
    expect(output.locator(".oi-verdict-panel .oi-verdict")).to_have_text("match")
    expect_verdict(output, "mismatch")
    settle(lab, output)


def test_netron_leaves_the_keyboard_in_the_form_and_shares_what_find_selects(lab):
    output = explore(lab, "'segmenter.onnx'")
    lab.run("bench.selected = '/up/Resize'")
    open_tab(output, "Netron")
    shown = output.locator("iframe[data-ready]")
    revision, field = shown.get_attribute("data-ready"), output.get_by_label("extrapolation_value", exact=True)
    field.press_sequentially("0.")
    lab.run("bench.editor.set_attributes('/up/Resize', mode='cubic')")
    expect(shown).not_to_have_attribute("data-ready", revision)
    lab.page.keyboard.type("25\n")
    lab.wait_for("[dict(edit.options) for edit in bench.editor.edits[1:]]", [{"extrapolation_value": 0.25}])

    expect(shown).to_have_attribute("data-ready", str(int(revision) + 2))
    assert lab.page.evaluate("notebook.model.dirty")
    lab.page.keyboard.press("Control+s")
    lab.page.wait_for_function("!notebook.model.dirty")
    frame = output.frame_locator("iframe")
    frame.locator("#target").click(position={"x": 5, "y": 100})
    lab.page.keyboard.press("Control+f")
    frame.locator("#sidebar li", has_text="/head/Conv").filter(has_not_text="output").first.click()
    lab.wait_for("bench.selected", "/head/Conv")


def test_shift_enter_applies_a_field_and_a_rerun_offers_the_edits(lab):
    (lab.folder / "again.onnx").write_bytes((lab.folder / "segmenter.onnx").read_bytes())
    output = explore(lab, "'again.onnx'")
    lab.run("first = bench; bench.selected = '/up/Resize'")
    field = output.get_by_label("cubic_coeff_a", exact=True)
    field.fill("-0.5")
    field.press("Shift+Enter")
    lab.wait_for("(bench is first, len(bench.editor.edits))", (True, 1))
    output = explore(lab, "'again.onnx'")
    press(output, "Restore the edits")
    expect(output.locator(".oi-name")).to_contain_text("1 edit, not saved")


def test_a_module_is_exported_verified_and_saved(lab):
    output = explore(lab, "gated, inputs=[sample, sample[:1, :3]]")
    expect(output.locator(".oi-code")).to_contain_text("def forward")
    press(output, "Export")
    expect_verdict(output, "match")
    expect(output.locator(".oi-export-panel")).to_contain_text("1 obstacle had to be solved")
    open_tab(output, "Source")
    expect(output.locator(".oi-line.oi-marked:visible")).to_contain_text("branch: solved")
    press(output, "Save…")
    press(output, "Save")
    expect(output.locator(".oi-save-panel")).to_contain_text("Saved")
    assert (lab.folder / "Gated.onnx").exists()
    settle(lab, output)

    lab.run("bench.editor.rename(bench.editor.model.outputs[0], 'scores')")
    output = explore(lab, "gated, inputs=[sample, sample[:1, :3]]")
    press(output, "Open that model")
    expect(output.locator(".og-viewer")).to_contain_text("scores")


def test_only_the_tabs_that_apply_show_and_the_next_step_is_named(lab):
    output = explore(lab, "'gated.onnx'")
    tabs = output.locator(".oi-pages").get_by_role("tab")
    expect(tabs).to_have_text(["Check", "Inspect", "Edit", "Optimise", "Comparison", "Findings"])
    expect(output.locator(".oi-verdict-panel")).to_contain_text("Next: choose a reference")
    press(output, "Compare")
    output.get_by_label("Reference").select_option("gated (Gated)")
    expect(tabs.nth(5)).to_have_text("Export")
    expect(output.locator(".oi-verdict-panel")).to_contain_text("Next: press Compare")


def test_a_comparison_of_pipelines_opens_with_its_pictures_and_is_reported_without_them(lab, offline_page):
    lab.run(PIPELINES)
    output = explore(lab, "pipelines")
    expect_verdict(output, "mismatch")
    expect(output.locator(".oi-given-panel")).to_contain_text("channel_order")
    expect(output.locator(".oi-given-panel svg image").first).to_be_visible()
    expect(output.locator(".oi-verdict-panel")).to_contain_text("The Result tab")
    report = open_report(lab, offline_page, "pipelines")
    expect(report).to_contain_text("Red and blue are exchanged")
    expect(report).not_to_contain_text("photo_0")
    expect(report.locator("image")).to_have_count(0)
