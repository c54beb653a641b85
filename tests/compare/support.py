"""Short ways to build a module and to spoil a model."""

import json
import zipfile

from torch import nn

import inspector as oi


class Lambda(nn.Module):
    """A module whose forward is `function(self, *inputs)`, with the given layers as attributes."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def node_of(model, op, index=0):
    return model.nodes(op=op).index[index]


def edited(model, method, *args, **options):
    editor = oi.Editor(model)
    getattr(editor, method)(*args, **options)
    return editor.model


def answer(result):
    return result.verdict, result.culprit, result.cause


def rewrite_index(recording, target, change):
    """Copy a recording, with `change` applied to its JSON index."""
    with zipfile.ZipFile(recording) as old, zipfile.ZipFile(target, "w") as new:
        index = json.loads(old.read("recording.json"))
        change(index)
        for name in old.namelist():
            new.writestr(name, json.dumps(index) if name == "recording.json" else old.read(name))
