"""Whether an error is within noise of which some draws have been seen."""

import numpy as np

from inspector._numerics.loss import Role, as_rows, channel_axes
from inspector._numerics.tolerance import THIN

# An error may be so many times the largest draw, over all values and in one channel.
_WHOLE, _CHANNEL = 2.5, 6
# Rounding to the nearest step stays below this. Beyond it, a fault looks like a quantiser that rounds in another way.
_SURELY = 1.5


class ErrorNorms:
    """The L2 norm of errors, over all values and over each channel. With `earlier`, the larger of both."""

    def __init__(self, errors: np.ndarray, role: Role, earlier: "ErrorNorms | None" = None) -> None:
        self.whole = float(np.linalg.norm(as_rows(errors, -1, role)))
        self.channels = [
            np.linalg.norm(as_rows(errors, axis, role), axis=0) for axis in channel_axes(errors.ndim, role)
        ]
        if earlier:
            self.whole = max(self.whole, earlier.whole)
            self.channels = list(map(np.maximum, self.channels, earlier.channels))

    @np.errstate(all="ignore")
    def is_within(self, noise: "ErrorNorms", values: np.ndarray, role: Role, *, surely: bool = False) -> bool:
        if values.dtype.kind in "biu":
            return self.whole**2 <= _WHOLE * noise.whole**2
        if not self.whole <= (_SURELY if surely else _WHOLE) * noise.whole:
            return False
        for axis, error, own in zip(channel_axes(values.ndim, role), self.channels, noise.channels):
            rows = np.nan_to_num(as_rows(values, axis, role), posinf=0, neginf=0)
            spreads = np.linalg.norm(rows - rows.mean(0), axis=0)
            usual = spreads * noise.whole / np.linalg.norm(spreads)  # one draw leaves some channels in place
            dense = np.count_nonzero(rows, 0) > len(rows) / 2
            if len(rows) >= THIN and (dense & (error > _CHANNEL * np.maximum(own, usual))).any():
                return False
        return True
