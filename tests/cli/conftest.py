import json
import sys

import numpy as np
import onnx
import pytest

from inspector._cli.main import main
from tests.samples import dense, weights
from tests.support import parse

REFERENCE = """
import numpy as np, torch
from tests.samples import weights
print("chatter")

class Net(torch.nn.Module):
    def forward(self, x):
        w1, b1, w2 = map(torch.from_numpy, (weights(32, 48), weights(48, seed=1), weights(48, 40, seed=2)))
        return torch.nn.functional.leaky_relu(x @ w1 + b1, 0.5) @ w2

def build(): return Net().eval()
def with_inputs(): return build(), (torch.ones(3, 32),)
def function(x): return build()(torch.as_tensor(x))
def broken(): return {}["key"]
def nothing(): pass
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    onnx.save(dense(), "net.onnx")
    wrong = dense()
    wrong.graph.node[2].attribute[0].f = 0.125
    onnx.save(wrong, "wrong.onnx")
    onnx.save(parse("g (float[2] x) => (float[2] y) { [bad] y = Add(x, gone) }"), "broken.onnx")
    np.savez("inputs.npz", x=weights(2, 32))
    np.save("x.npy", weights(2, 32))
    (tmp_path / "reference.py").write_text(REFERENCE)


@pytest.fixture
def cli(capfd):
    def run(line, *more, code=0):
        """Standard output, parsed if it is JSON; or for an error that was expected, standard error."""
        assert main([*line.split(), *more]) == code, capfd.readouterr()
        out, err = capfd.readouterr()
        assert "Traceback" not in err
        if "--json" in line:
            return json.loads(out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))
        return err if code == 2 else out

    return run
