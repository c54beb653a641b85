"""The colours that show an overlay."""

import math
from collections.abc import Iterable

from inspector._views.overlay import MEANINGS, NOT_FINITE, Overlay, Value

# Lightness falls steadily along the ramp, so that its order survives any kind of colour blindness.
RAMP = ("#fff7d6", "#fdd27a", "#f59238", "#cf4a1f", "#7f1616")
DARK_RAMP = ("#3b352b", "#7a4a1e", "#c4611c", "#f59238", "#ffe08a")  # on a dark page, the brightest stands out
_ON_DARK = {"#7f1616": "#ff8a80", "#bfe3d6": "#27473d", "#b8b8b8": "#555555"}
_CATEGORY_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#444444")
_OTHER = "#8a8a8a"
# Relative errors have a fixed scale, or a healthy model's rounding noise would look alarming.
_ERROR_RANGE = (1e-6, 1.0)


class Scale:
    """The colours for the values that one picture shows."""

    def __init__(self, overlay: Overlay, shown: Iterable[Value]) -> None:
        self.overlay = overlay
        numbers = [value for value in shown if not isinstance(value, str)]
        finite = [value for value in numbers if math.isfinite(value)]
        self._has_finite, self._has_nonfinite = bool(finite), len(finite) < len(numbers)
        self._low, self._high = min(finite, default=0.0), max(finite, default=0.0)
        self._logarithmic = overlay.unit == "error" or (not overlay.unit and 0 < self._low < self._high / 1e4)
        if overlay.unit == "error":
            self._low, self._high = _ERROR_RANGE
        elif overlay.unit or self._low == self._high:
            self._low = min(self._low, 0.0)
        fixed = {name: MEANINGS[name.lower()] for name in overlay.categories if name.lower() in MEANINGS}
        free = iter([colour for colour in _CATEGORY_COLOURS if colour not in fixed.values()])
        self._colours = {name: fixed.get(name) or next(free, _OTHER) for name in overlay.categories}

    def colour(self, value: Value, *, dark: bool = False) -> str:
        if isinstance(value, str):
            colour = self._colours[value]
            return _ON_DARK.get(colour, colour) if dark else colour
        if not math.isfinite(value):
            return NOT_FINITE
        low, high, value = self._low, self._high, min(max(value, self._low), self._high)
        if self._logarithmic:
            low, high, value = math.log(low), math.log(high), math.log(value)
        share = (value / 2 - low / 2) / (high / 2 - low / 2) if high / 2 > low / 2 else 0.0  # halved, against overflow
        return ramp_colour(share, DARK_RAMP if dark else RAMP)

    def legend(self) -> list[tuple[Value, str]]:
        """A value and its text for each swatch."""
        if self.overlay.categories:
            labels = {"other" if colour == _OTHER else name: name for name, colour in self._colours.items()}
            return [(name, label) for label, name in labels.items()]
        low, high = self._low, self._high
        if self._logarithmic:
            steps = [low ** (1 - step / 3) * high ** (step / 3) for step in range(4)]
        else:
            steps = [low * (1 - step / 4) + high * (step / 4) for step in range(5)]
        if self.overlay.unit == "count":
            steps = [round(step) for step in steps]
        texts = {self.overlay.text(step): step for step in steps} if self._has_finite else {}
        texts |= {"NaN/Inf": math.inf} if self._has_nonfinite else {}
        return [(value, text) for text, value in texts.items()]


def _channels(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))


def ramp_colour(share: float, ramp: tuple[str, ...]) -> str:
    position = share * (len(ramp) - 1)
    index = min(int(position), len(ramp) - 2)
    pairs = zip(_channels(ramp[index]), _channels(ramp[index + 1]))
    return "#" + bytes(round(a + (b - a) * (position - index)) for a, b in pairs).hex()


def ink_on(colour: str) -> str:
    """Black or white, whichever reads better on the colour."""
    red, green, blue = ((channel / 255) ** 2.2 for channel in _channels(colour))
    return "#111111" if 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.19 else "#ffffff"
