"""The export script rebuilt a Mistral without its sliding window, so the stored mask is only causal."""

from pathlib import Path

import onnx
import torch
from torch import nn
from transformers import MistralConfig, MistralModel

from tests.compare.cases._case import Case, export

REPAIRABLE = True


class Net(nn.Module):
    def __init__(self, window):
        super().__init__()
        sizes = {
            "vocab_size": 40,
            "hidden_size": 16,
            "intermediate_size": 24,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
        }
        config = MistralConfig(
            **sizes, num_hidden_layers=2, sliding_window=window, initializer_range=0.3, attn_implementation="eager"
        )
        self.decoder = MistralModel(config)

    def forward(self, tokens):
        return self.decoder(tokens, use_cache=False).last_hidden_state


def build(folder: Path) -> Case:
    torch.manual_seed(0)
    module, rebuilt, args = Net(4).eval(), Net(None).eval(), (torch.randint(40, (1, 10)),)
    rebuilt.load_state_dict(module.state_dict())
    path = export(rebuilt, args, folder, dynamo=True)
    nodes = onnx.load(path).graph.node
    masked = next(n for n in nodes if n.op_type == "Softmax").input[0]
    return Case(path, module, args, "mismatch", frozenset(n.name for n in nodes if masked in n.output), "weights")
