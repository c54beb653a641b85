"""The small static picture that a saved notebook keeps."""

import base64
from typing import Any

from inspector._model.model import Model
from inspector._views.html import Html, tag
from inspector._views.overlay import as_overlay
from inspector._views.picture.diagram import Diagram

_HEIGHT = 1000


def snapshot(model: Model, *, overlay: Any = None, selected: str | None = None) -> str:
    """An SVG of the overview or, if that is tall, of its part around the selected node or its top."""
    diagram = Diagram(model, shape_arithmetic=False)
    diagram.overlay = None if overlay is None else as_overlay(overlay)
    return diagram.picture(marked=diagram.reveal(selected) if selected else None, tooltips=False, window=_HEIGHT)


def svg_image(svg: str, description: str = "The model's graph") -> Html:
    """An <img>, since JupyterLab strips inline SVG from a notebook that it does not trust."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return Html(tag("img", src=source, alt=description, style="max-width:100%").removesuffix("</img>"))


def image_bundle(svg: str) -> dict[str, str]:
    """What IPython displays. Viewers that drop data URIs take the SVG itself."""
    return {"text/html": str(svg_image(svg)), "image/svg+xml": svg}
