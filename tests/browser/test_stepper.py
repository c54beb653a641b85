import onnx
import pytest
from playwright.sync_api import expect

from tests.runtime.test_stepper import CHAIN

pytestmark = pytest.mark.slow


def test_stop_at_a_nan_replace_it_and_finish(lab):
    onnx.save(CHAIN, lab.folder / "chain.onnx")
    output = lab.show(
        """
from inspector._widgets.session.session import Session
from inspector._widgets.panels.stepper import StepperPanel
panel = StepperPanel(Session("chain.onnx", inputs=[4.0, -9.0]))
panel
"""
    )
    output.get_by_role("button", name="Continue").click()
    expect(output).to_contain_text("Stopped after 'root', which made the first NaN")
    output.get_by_label("Replace", exact=True).select_option("NaN and infinities")
    output.get_by_role("button", name="Replace value").click()
    expect(output).to_contain_text("Replaced 'c'")
    output.get_by_role("button", name="Continue").click()
    expect(output).to_contain_text("Finished: 5 of 5 nodes")
    assert lab.evaluate("panel.stepper['y'].tolist()") == [4, -12]
