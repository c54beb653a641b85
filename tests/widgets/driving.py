"""Working a panel without a browser: only controls that a user could see are found."""

import html
import re

import ipywidgets
import numpy as np

from tests.support import parse

HOSTILE = "<img src=x onerror=alert(1)>"


def upsampler(mode="nearest"):
    """image -> conv -> up -> a Relu with a hostile name -> out"""
    proto = parse(
        f"""net (float[batch, 2, 6, 6] image) => (float[batch, 3, ?, ?] out) {{
            [conv] features = Conv <pads = [1, 1, 1, 1]> (image, weight)
            [up] large = Resize <mode = "{mode}"> (features, "", scales)
            [relu] out = Relu (large)
        }}""",
        weight=np.random.default_rng(0).normal(size=(3, 2, 3, 3)).astype(np.float32),
        scales=np.float32([1, 1, 2, 2]),
    )
    proto.graph.node[2].name = HOSTILE
    return proto


def visible(widget, in_workbench=False):
    if widget.layout.display != "none" and not (in_workbench and "oi-alone-only" in widget._dom_classes):
        yield widget
        children = getattr(widget, "children", ())
        for child in [children[widget.selected_index]] if isinstance(widget, ipywidgets.Tab) else children:
            yield from visible(child, in_workbench or "oi-workbench" in widget._dom_classes)


def controls(panel, label):
    return [widget for widget in visible(panel) if getattr(widget, "description", None) == label]


def control(panel, label):
    (found,) = controls(panel, label)
    return found


def press(panel, label):
    button = control(panel, label)
    assert not button.disabled
    button.click()
    panel._wait()


def enter(panel, label, value):
    control(panel, label).value = value
    panel._wait()


def words(panel):
    """The text that the panel shows, outside tables and plots."""
    markup = " ".join(widget.value for widget in visible(panel) if isinstance(widget, ipywidgets.HTML))
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def message(panel):
    return panel._status.message.get("text", "")
