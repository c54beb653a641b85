"""Each of onnx's node tests opens, draws, lints and saves back the same bytes.

python -m benchmarks.round_trip
"""

import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from onnx.backend.test.case.node import collect_testcases

import inspector as oi


def main():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    passed = Counter()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for case in cases:
            path.write_bytes(data := case.model.SerializeToString())
            model = oi.load(path)
            outcomes = {
                "save back the same bytes": model.save(path).read_bytes() == data,
                "draw": ElementTree.fromstring(oi.draw(model).svg).tag.endswith("svg"),
                "lint with no error": not any(finding.severity == "error" for finding in oi.lint(model).findings),
            }
            passed.update(outcomes)
            if not all(outcomes.values()):
                print(case.name, [check for check, good in outcomes.items() if not good], *model.findings[:1])
    for check, count in passed.items():
        print(f"{count:,} of {len(cases):,} {check}")
    return min(passed.values()) < len(cases)


if __name__ == "__main__":
    sys.exit(main())
