"""Our own SVG as a PNG, through matplotlib's rasteriser, which needs no library of the system."""

import io
import re
import warnings
from typing import Any
from xml.etree import ElementTree

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.font_manager import FontProperties
from matplotlib.image import imsave
from matplotlib.patches import BoxStyle
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from inspector._core.errors import InspectorError
from inspector._views.picture.palette import text_width

_LONGEST_SIDE, _MOST_PIXELS, _LEAST_SCALE = 32000, 60e6, 0.6
_NARROWER = 0.88  # matplotlib's DejaVu is wider than the Helvetica that the boxes are measured for


def png(svg: str) -> bytes:
    """At twice the SVG's size, or as near to that as image viewers can open."""
    root = ElementTree.fromstring(svg)
    width, height = float(root.attrib["width"]), float(root.attrib["height"])
    scale = min(2.0, _LONGEST_SIDE / max(width, height), (_MOST_PIXELS / (width * height)) ** 0.5)
    if scale < _LEAST_SCALE:
        raise InspectorError(
            f"The picture is {width:,.0f} by {height:,.0f} pixels, too large to be read as a PNG. "
            "Save it as .svg, or draw it with fewer boxes=."
        )
    renderer = RendererAgg(int(width * scale), int(height * scale), 72)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        _paint(renderer, root, 0, 0, scale, float(root.attrib["font-size"]))
    data = io.BytesIO()
    imsave(data, np.asarray(renderer.buffer_rgba()), format="png", pil_kwargs={"compress_level": 3})
    return data.getvalue()


def _paint(renderer: RendererAgg, group: ElementTree.Element, x: float, y: float, scale: float, size: float) -> None:
    transform = Affine2D().translate(x, y).scale(scale, -scale).translate(0, renderer.height)
    for element in group:
        tag, get = element.tag.rpartition("}")[2], element.attrib.get
        context = renderer.new_gc()
        if tag == "g":
            dx, dy = map(float, re.findall(r"-?[\d.]+", get("transform", "0 0")))
            _paint(renderer, element, x + dx, y + dy, scale, size)
        elif tag == "text" and element.text:
            is_bold, nominal = get("font-weight") == "bold", float(get("font-size", size))
            font = FontProperties(family="DejaVu Sans", weight="bold" if is_bold else "normal", size=nominal * scale)
            width = renderer.get_text_width_height_descent(element.text, font, False)[0]
            shrink = min(_NARROWER, 1.08 * text_width(element.text, nominal, is_bold) * scale / max(width, 1))
            font.set_size(nominal * scale * shrink)
            shift = width * shrink * {"middle": 0.5, "end": 1.0}.get(get("text-anchor", ""), 0.0)
            context.set_foreground(get("fill", "black"))
            left, baseline = (x + float(get("x", 0))) * scale - shift, (y + float(get("y", 0))) * scale
            renderer.draw_text(context, left, baseline, element.text, font, 0)
        elif tag in ("rect", "path"):
            context.set_foreground(to_rgba(get("stroke", "none")), isRGBA=True)
            context.set_linewidth(float(get("stroke-width", 1)) * scale if get("stroke") else 0)
            if dashes := get("stroke-dasharray"):
                context.set_dashes(0, [float(length) * scale for length in dashes.split()])
            fill = None if get("fill") == "none" else to_rgba(get("fill", "black"))
            outline = _path(get("d", "")) if tag == "path" else _rectangle(element.attrib)
            renderer.draw_path(context, outline, transform, fill)


def _rectangle(attributes: dict[str, str]) -> Path:
    style: Any = BoxStyle.Round(pad=0, rounding_size=float(attributes.get("rx", 0)))  # its stub lacks a parameter
    return style(*(float(attributes[name]) for name in ("x", "y", "width", "height")), 1)


def _path(commands: str) -> Path:
    """Of SVG's commands, the ones that svg.py writes."""
    curves = {"M": Path.MOVETO, "L": Path.LINETO, "Q": Path.CURVE3, "C": Path.CURVE4}
    vertices: list[tuple[float, float]] = []
    codes = []
    for command, text in re.findall(r"([A-Za-z])([^A-Za-z]*)", commands):
        numbers = [float(number) for number in text.split()]
        if command in curves:
            vertices += zip(numbers[::2], numbers[1::2])
            codes += [curves[command]] * (len(numbers) // 2)
            continue
        (x, y), to = vertices[-1], numbers[0] if numbers else 0
        vertices.append({"H": (to, y), "V": (x, to), "h": (x + to, y), "v": (x, y + to), "Z": (x, y)}[command])
        codes.append(Path.CLOSEPOLY if command == "Z" else Path.LINETO)
    return Path(vertices, codes)
