"""Colours and the measure of text. These are the light theme's; in a browser, viewer.css follows JupyterLab's."""

import re
import unicodedata
from functools import cache, lru_cache

FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif"
PAPER, INK, MUTED, LINE, BORDER = "#ffffff", "#1f2328", "#636c76", "#7d8590", "#c3c9d1"
FRAMES = ("#f3f5f8", "#fbfcfd")
GROUP, END, ACCENT, MISSING = "#e3e8ef", "#e7eaee", "#1976d2", "#c43d00"

# Each kind's colour, dark enough for white text, and the operators that it takes. The first match wins.
KINDS = {
    "control": ("#37474f", r"If|Loop|Scan|SequenceMap"),
    "layer": ("#2f5f9e", r".*(Conv|MatMul|Gemm|Einsum|Attention|LSTM|GRU|RNN|Linear(Regr|Class)|Tree|SVM|MoE).*"),
    "quantization": ("#8d5a97", r".*[Qq]uantize.*|Cast|CastLike|BitCast"),
    "normalization": ("#2e7d5b", r".*Norm.*|LRN|Dropout|Scaler"),
    "activation": (
        "#b0452f",
        r".*([RrGgSsCc]e[lL][uU]|Sigmoid|[Ss]oftmax|Swish).*|Elu|Tanh|Erf|Clip|Mish|Soft.*|Hardmax",
    ),
    "pooling": ("#1b7a8c", r".*[Pp]ool.*|Reduce.*|Arg(Max|Min)|TopK|Resize|Upsample|GridSample|RoiAlign|NonMax.*"),
    "movement": (
        "#8a6d2f",
        r"Reshape|Transpose|Flatten|Squeeze|Unsqueeze|Concat|Split|Slice|Gather.*|Scatter.*|Pad|Tile|Expand|Identity"
        r"|DepthToSpace|SpaceToDepth|Compress|Trilu|Col2Im|.*Sequence.*",
    ),
    "other": ("#566073", r"(?s).*"),
}
ARITHMETIC = "#d9dde3"


@cache
def operator_colour(op: str) -> str:
    return next(colour for colour, pattern in KINDS.values() if re.fullmatch(pattern, op))


_NARROW = dict.fromkeys("ijl'|", 0.23) | dict.fromkeys("ftI.,:;/\\![] ", 0.28) | dict.fromkeys("r()-{}", 0.34)
_WIDE = dict.fromkeys("mM%", 0.84) | dict.fromkeys("W@…", 1.0) | {"w": 0.73}
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Less the characters that XML forbids, or that would reverse the text around them."""
    return _NOT_XML.sub("\ufffd", text)


@lru_cache(maxsize=16384)
def text_width(text: str, size: float, bold: bool = False) -> float:
    """Close to Helvetica's, without loading a font."""

    def width(char: str) -> float:
        if not char.isascii() and unicodedata.east_asian_width(char) in "WF":
            return 1.05
        return _NARROW.get(char) or _WIDE.get(char) or (0.7 if char.isupper() else 0.56)

    return sum(map(width, text)) * size * (1.08 if bold else 1.0)


def shortened(text: str, most: int) -> str:
    """On one line, with the middle left out: names differ most at their ends."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most // 3]}…{text[-(most - most // 3 - 1) :]}"
