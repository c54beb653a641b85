"""In the with-past file only, the second layer's cross-attention reads the first layer's cached keys."""

from pathlib import Path

from tests.compare.cases._case import editing
from tests.shadow.cases._models import whisper
from tests.shadow.cases._sequence import Sequence, export_seq2seq, greedy, readers, rewire

ALSO = {"operator"}  # a second cause that is right


def build(folder: Path) -> Sequence:
    model, clips = whisper()
    files = export_seq2seq(model, clips, folder, dynamo=False)
    path, keys = files[model][1], "past_key_values.{}.encoder.key"
    with editing(path) as graph:
        (copy,) = readers(graph, keys.format(1))  # a Concat of one tensor
        rewire([copy], {keys.format(1): keys.format(0)})
    culprits = frozenset(node.name for node in (copy, *readers(graph, copy.output[0])))
    return Sequence(files, greedy(model, clips), "mismatch", 2, path, culprits, "state", True)
