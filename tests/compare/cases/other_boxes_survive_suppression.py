"""Some boxes come with their corners swapped. The module's suppression gives those no overlap;
NonMaxSuppression puts the corners in order first, and so drops boxes that the module keeps.
"""

from pathlib import Path

import torch
from torch import nn

from tests.compare.cases._case import Case, export, mlp, named


class Suppress(torch.autograd.Function):
    @staticmethod
    def forward(ctx, boxes, scores):
        low, high = boxes[0, :, :2], boxes[0, :, 2:]
        shared = (torch.minimum(high[:, None], high) - torch.maximum(low[:, None], low)).clamp(min=0).prod(-1)
        area = (high - low).prod(-1)
        overlap, kept = shared / (area[:, None] + area - shared), []
        for box in scores[0, 0].argsort(descending=True).tolist():
            if all(overlap[box, other] <= 0.3 for other in kept):
                kept.append(box)
        return torch.tensor([[0, 0, box] for box in kept[:4]])

    @staticmethod
    def symbolic(g, boxes, scores):
        most, limit = (g.op("Constant", value_t=torch.tensor([value])) for value in (4, 0.3))
        return g.op("NonMaxSuppression", boxes, scores, most, limit)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.box, self.score, self.head = mlp(8, 16), mlp(16, 4), nn.Linear(16, 1), mlp(16, 8, 3)

    def forward(self, proposals):
        x = self.stem(proposals)
        boxes = 0.6 * self.box(x) + torch.tensor([-0.5, -0.5, 0.5, 0.5]) * proposals[:, :1].sign()
        kept = Suppress.apply(boxes[None], self.score(x).sigmoid().T[None])
        return self.head(x[kept[:, 2]])


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, args = Net().eval(), (torch.randn(40, 8),)
    path = export(module, args, folder, dynamo=False)
    return Case(path, module, args, "mismatch", named(path, "NonMaxSuppression"), "operator")
