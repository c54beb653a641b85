"""A report, opened as a file by a browser with no network."""

import re

import pytest
from playwright.sync_api import expect

import inspector as oi
from tests.views.graphs import HOSTILE, transformer

CULPRIT = f"/encoder/layers.4/attention/{HOSTILE}<!--<script>"


def test_a_report_works_offline(offline_page, tmp_path):
    page, good, bad = offline_page, transformer(6), transformer(6)
    node = next(node for node in bad.graph.node if node.name == "/encoder/layers.4/attention/Softmax")
    node.name, node.attribute[0].i = CULPRIT, 1
    bad.graph.name = "</title></script><script>alert(1)</script>"
    page.goto(oi.report(bad, good).save(tmp_path / "report.html").as_uri())

    expect(page.locator("h1")).to_have_text(bad.graph.name)
    expect(page.get_by_text("mismatch", exact=True).first).to_be_visible()
    selected, sheet, stage = (page.locator(f".og-{name}") for name in ("selected", "sheet", "stage"))
    expect(selected).to_have_attribute("data-node", CULPRIT)
    stage.scroll_into_view_if_needed()
    expect(selected).to_be_in_viewport()
    expect(page.locator(".og-details")).to_contain_text("axis = 1")
    expect(page.locator("img")).to_have_count(0)

    def camera():
        return [float(number) for number in re.findall(r"-?[\d.]+", sheet.get_attribute("style"))]

    (x, y, scale), corner = camera(), stage.bounding_box()
    page.mouse.move(corner["x"] + 100, corner["y"] + 200)
    page.mouse.down()
    page.mouse.move(corner["x"] + 140, corner["y"] + 230)
    page.mouse.up()
    assert camera() == pytest.approx([x + 40, y + 30, scale], abs=1)
    page.get_by_title("Zoom in").click()
    assert camera()[2] > scale

    page.locator(".og-closed", has_text="layers.1").dispatch_event("click")
    expect(page.locator('[data-node="/encoder/layers.1/mlp/Relu"]')).to_be_attached()
    page.get_by_role("button", name="Overview").click()
    page.locator("input[type=search]").fill("layers.0 op:Relu")
    page.locator(".og-match").click()
    expect(selected).to_have_attribute("data-node", "/encoder/layers.0/mlp/Relu")
    expect(selected).to_be_in_viewport()
    page.get_by_role("button", name=CULPRIT).first.click()
    expect(selected).to_have_attribute("data-node", CULPRIT)
