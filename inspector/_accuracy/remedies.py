"""The remedies that `oi.recover` may use, by the names that rule them out."""

from collections.abc import Iterable
from typing import Any

from inspector._core.errors import InspectorError, listing, unknown

REMEDIES = {
    "float": "Layers in float32 among the others. Without it, all that the quantiser supports is quantised.",
    "dynamic": "Ranges that are found at run time, by DynamicQuantizeLinear.",
    "per_channel": "A scale for each output channel of a weight.",
    "ranges": "Ranges that leave out masks and outliers.",
    "smoothing": "Moving the scale of large activation channels into the weights.",
    "weight_bits": "Weights of 7 bits, whose sums cannot overflow on any CPU.",
    "16_bits": "Activations of 16 bits.",
}


def allowed_remedies(without: Any) -> frozenset[str]:
    if not (without is None or isinstance(without, Iterable)):
        raise InspectorError(f"without={without!r} is not valid. Give some of {listing(REMEDIES)}.")
    names = [without] if isinstance(without, str) else list(without or ())
    for name in names:
        if not isinstance(name, str) or name not in REMEDIES:
            raise unknown("remedy", name, REMEDIES)
    return frozenset(REMEDIES).difference(names)
