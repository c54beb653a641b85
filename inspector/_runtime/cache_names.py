"""The names that exporters give the inputs and outputs of a language model's cache."""

import re
from functools import lru_cache
from typing import NamedTuple

LENGTH_AXIS = -2  # of keys and values: (batch, heads, length, head size)
KINDS = {
    **dict.fromkeys(("key", "keys", "k"), "key"),
    **dict.fromkeys(("value", "values", "v"), "value"),
    "conv": "conv",
    **dict.fromkeys(("recurrent", "ssm"), "recurrent"),
}
_CACHE_WORDS = {"past", "present", "presents", "cache", "pkv", "kv"}


class CachePart(NamedTuple):
    """One tensor of a cache. Sorted, these are in the order of optimum's files."""

    layer: int
    cross: bool  # of the attention over the encoder's output
    kind: str

    @property
    def grows(self) -> bool:
        """Whether it gets one more entry for each token."""
        return not self.cross and self.kind in ("key", "value")


@lru_cache(maxsize=4096)
def cache_part(name: str) -> CachePart | None:
    """For names such as past_key_values.0.key, present.3.encoder.value and past_key_self_0."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r"key_values?(?![a-z])", "kv", name.lower()))
    layers = [int(word) for word in words if word.isdigit()]
    kinds = {KINDS[word] for word in words if word in KINDS}
    if len(layers) != 1 or len(kinds) != 1 or _CACHE_WORDS.isdisjoint(words):
        return None
    return CachePart(layers[0], "encoder" in words or "cross" in words, kinds.pop())
