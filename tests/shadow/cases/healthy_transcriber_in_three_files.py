"""Whisper's encoder, first step and later steps are three right files; the last returns only half of the cache."""

from pathlib import Path

from tests.shadow.cases._models import whisper
from tests.shadow.cases._sequence import Sequence, export_seq2seq, greedy


def build(folder: Path, dynamo: bool = False) -> Sequence:
    model, clips = whisper()
    return Sequence(export_seq2seq(model, clips, folder, dynamo=dynamo), greedy(model, clips), "match")
