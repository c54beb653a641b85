"""What VS Code and Colab lack, taken away in JupyterLab: its theme's variables, its notebook's markup, and threads."""

import onnx
from playwright.sync_api import expect

from tests.browser.driving import expect_verdict, explore, open_tab, press
from tests.widgets.driving import upsampler

# ipywidgets brings its own variables to every host, so those are left.
AS_IN_VS_CODE = """(output) => {
    const rules = [...document.styleSheets].flatMap((sheet) => [...sheet.cssRules].map((rule) => rule.cssText)).join();
    for (const name of new Set(rules.match(/--jp-(?!widgets)[\\w-]+/g))) output.style.setProperty(name, "initial");
    output.style.setProperty("--vscode-foreground", "rgb(204, 204, 204)");
    output.style.setProperty("--vscode-editor-background", "rgb(31, 31, 31)");
    output.classList.add("vscode-dark");
}"""


def test_the_main_job_works_without_threads_or_jupyterlabs_theme(lab):
    onnx.save(upsampler("nearest"), lab.folder / "wrong.onnx")
    onnx.save(upsampler("linear"), lab.folder / "right.onnx")
    lab.run("import os, inspector as oi; os.environ['ONNX_INSPECTOR_THREADS'] = '0'")
    try:
        output = explore(lab, "'wrong.onnx', 'right.onnx'")
        output.evaluate(AS_IN_VS_CODE)
        press(output, "Compare")
        expect(output.locator(".oi-verdict-panel")).to_contain_text("cause: attribute")
        press(output, "Repair")
        expect_verdict(output, "match")
        open_tab(output, "Layers")
    finally:
        lab.run("del os.environ['ONNX_INSPECTOR_THREADS']")
    expect(output.locator(".oi-verdict-panel .oi-card").last).to_have_css("color", "rgb(204, 204, 204)")
    for part in (output.get_by_label("atol"), *map(output.locator, (".oi-workbench", ".og-viewer"))):
        expect(part).to_have_css("color", "rgb(204, 204, 204)")
        expect(part).to_have_css("background-color", "rgb(31, 31, 31)")

    output.locator(".oi-saved").evaluate("(saved) => document.body.append(saved.cloneNode(true))")
    outside = lab.page.locator("body > .oi-saved")
    expect(outside).to_have_css("display", "none")
    lab.run("bench.close()")
    expect(outside).to_have_css("display", "block")
    outside.evaluate("(saved) => saved.remove()")
