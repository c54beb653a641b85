"""The second convolution's history is cut one frame too early, so the newest frame is not carried over."""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import editing
from tests.shadow.cases._sequence import Sequence, export_step, producer, set_constant

ALSO = {"attribute"}  # a second cause that is right


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv1d(16, 16, 5), nn.Conv1d(16, 16, 3, dilation=2)
        self.rnn, self.head = nn.GRU(16, 24, batch_first=True), nn.Linear(24, 16)

    def forward(self, chunk, state):
        a = torch.cat([state[0], chunk], dim=2)
        b = torch.cat([state[1], self.first(a).tanh()], dim=2)
        y, hidden = self.rnn(self.second(b).tanh().transpose(1, 2), state[2])
        return chunk * self.head(y).sigmoid().transpose(1, 2), [a[:, :, -4:], b[:, :, -4:], hidden]


def silence():
    return [torch.zeros(1, 16, 4), torch.zeros(1, 16, 4), torch.zeros(1, 1, 24)]


def step(net, feed):
    chunk, *state = feed.values()
    y, state = net(chunk, state)
    return y, *state


def build(folder: Path, dynamo: bool = False) -> Sequence:
    torch.manual_seed(0)
    net, chunks = Net().eval(), torch.randn(8, 1, 16, 6)

    @torch.no_grad()
    def program():
        state, cleaned = silence(), []
        for chunk in chunks:
            y, state = net(chunk, state)
            cleaned.append(y)
        return torch.cat(cleaned, dim=2)

    inputs = {f"in{index}": (tensor, {}) for index, tensor in enumerate([chunks[0], *silence()])}
    path = export_step(net, step, folder / "model.onnx", inputs, {f"out{i}": {} for i in range(4)}, dynamo=dynamo)
    with editing(path) as graph:
        cut = producer(graph, "out2")
        set_constant(graph, cut, 1, [-5])
        set_constant(graph, cut, 2, [-1])
    return Sequence({net: [path]}, program, "mismatch", 0, path, frozenset({cut.name}), "state", True)
