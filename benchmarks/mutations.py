"""Seeded damage to small files: our reader against onnx.load, and whether what opens can be shown.

python -m benchmarks.mutations [COUNT]
"""

import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from tests.mutations import check_mutant, look_at, mutant


def main(count):
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(count):
            try:
                outcomes[outcome := check_mutant(mutant(seed), Path(folder))] += 1
                if outcome == "agrees":
                    look_at(Path(folder) / "mutant.onnx")
                    outcomes["also listed, drawn and linted"] += 1
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                kind = f"FAILED with {type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
                if kind not in outcomes:
                    print(f"seed {seed}: {kind}: {error!s:.200}", flush=True)
                outcomes[kind] += 1
    for outcome, number in outcomes.most_common():
        print(f"{number:6,} {outcome}")
    return any(outcome.startswith("FAILED") for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
