"""Showing that a quantiser is to blame, by passing the values around it."""

import math
from collections.abc import Mapping

import numpy as np

from inspector._compare.align.quantization import Loss, lossy_quantizers
from inspector._compare.diagnose.explanation import Explanation
from inspector._compare.measure.distance import relative_error
from inspector._compare.measure.tolerance import QUANTIZED
from inspector._compare.search.trials import Trials


def quantizer_fault(trials: Trials) -> Explanation | None:
    """Of the first lossy quantiser and the worst few, the one without which the outputs come closest."""
    evidence, capture = trials.evidence, trials.capture
    losses = lossy_quantizers(trials.pairing) if evidence.precision is QUANTIZED and evidence.runs else []
    expected = {
        name: value for name, value in trials.wrong.items() if value is not None and capture.shape(name) == value.shape
    }

    def error(values: Mapping[str, np.ndarray]) -> float:
        return max((relative_error(values.get(n, capture.value(n)), v) for n, v in expected.items()), default=0.0)

    def blamed(loss: Loss, proof: str) -> Explanation:
        message = f"{capture.title(loss.node)} {loss.text}\n{proof}"
        return Explanation("quantization", message, loss.node, fix=loss.fix, witness=loss.restored)

    if unusable := [loss for loss in losses if math.isinf(loss.error)]:
        return blamed(unusable[0], f"Dequantised, its finite values are not finite. {len(unusable)} nodes do this.")
    before, best = error({}), None
    likeliest = losses[:1] + sorted(losses[1:], key=lambda loss: -loss.error)[:4]
    for loss in sorted(likeliest, key=lambda loss: capture.positions[loss.node]):
        values = capture.run(capture.graph.downstream(loss.restored), loss.restored, expected).values
        if (after := error({**loss.restored, **values})) < 0.8 * (best[0] if best else before):
            best = after, loss
    if best is None:
        return None
    return blamed(best[1], f"With its values unquantised, the outputs' error falls from {before:.2g} to {best[0]:.2g}.")
