"""Running a decoder of transformers for a few greedy steps. Nothing is imported from there."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from inspector._torch.arrays import from_numpy
from inspector._torch.snapshot import private_copy
from inspector._torch.structure import taken_apart
from inspector._torch.watching import parameter_names

CACHE_KEYWORDS = ("cache", "past_key_values", "cache_params")

Layers = Sequence[tuple[np.ndarray, np.ndarray]]  # the keys and the values of each


class Decoder:
    """The arguments of a module's next call. The user's own are never changed."""

    def __init__(self, module: Any, arguments: Mapping[str, Any]) -> None:
        self.module, self.parameters = module, parameter_names(module)[0]
        self.cache_keyword = next(name for name in CACHE_KEYWORDS if name in self.parameters)
        renamed = {self.cache_keyword if name in CACHE_KEYWORDS else name: value for name, value in arguments.items()}
        self.arguments = {name: self._own(value) for name, value in renamed.items() if value is not None}
        self.config = getattr(module, "config", None)
        self.prefix = "decoder_" * ("decoder_input_ids" in self.parameters and "encoder_outputs" in self.parameters)
        self.arguments |= {"use_cache": True} if "use_cache" in self.parameters else {}
        if self.prefix and not {"decoder_input_ids", "decoder_inputs_embeds"} & self.arguments.keys():
            first = next(iter(taken_apart(self.arguments)[1].tensors.values()))
            start = getattr(self.config, "decoder_start_token_id", None) or 0
            self.arguments["decoder_input_ids"] = torch.full((len(first), 1), start, device=first.device)
        self._add_positions()

    def _own(self, value: Any) -> Any:
        if isinstance(value, tuple) and all(isinstance(item, np.ndarray) for item in value):
            return tuple(map(self._own, value))
        tensor = from_numpy(value) if isinstance(value, np.ndarray) else private_copy(value)
        weight = next((p for p in self.module.parameters() if p.is_floating_point()), None)
        if not isinstance(tensor, torch.Tensor) or weight is None:
            return tensor
        return tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else None)

    @property
    def tokens(self) -> torch.Tensor | None:
        return self.arguments.get(f"{self.prefix}input_ids")

    def _add_positions(self) -> None:
        """As `generate` counts them, with padding left out."""
        mask, tokens = self.arguments.get("attention_mask"), self.tokens
        takes_them = "position_ids" in self.parameters and "position_ids" not in self.arguments and not self.prefix
        if takes_them and mask is not None and tokens is not None and mask.ndim == 2:
            self.arguments["position_ids"] = (mask.long().cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]

    @torch.no_grad()
    def set_cache(self, own: Layers, cross: Layers) -> None:
        """Give the next call a cache that holds these arrays. A call on one token shows of which class."""
        tokens = self.tokens[:1, :1] if self.tokens is not None else None
        encoded = {"encoder_outputs": (self.arguments["encoder_outputs"][0][:1],)} if self.prefix else {}
        example = _cache_in(self.module(**{f"{self.prefix}input_ids": tokens}, **encoded, use_cache=True))
        sides = [[self._own(tuple(layer)) for layer in layers] for layers in (own, cross) if layers]
        if isinstance(example, tuple):
            self.arguments[self.cache_keyword] = tuple(sum(layer, ()) for layer in zip(*sides))
            return
        caches = [type(getattr(example, "self_attention_cache", example))() for _ in sides]
        for cache, layers in zip(caches, sides):
            for index, (keys, values) in enumerate(layers):
                cache.update(keys, values, index)
        self.arguments[self.cache_keyword] = type(example)(*caches) if cross else caches[0]

    def hold_back_last_token(self) -> torch.Tensor | None:
        """Leave the prompt's last token out of the next call, and return it."""
        if (tokens := self.tokens) is None or tokens.shape[1] < 2:
            return None
        for name in ("input_ids", "attention_mask", "position_ids", "token_type_ids"):
            if (value := self.arguments.get(self.prefix + name)) is not None:
                self.arguments[self.prefix + name] = value[:, :-1]
        return tokens[:, -1:]

    @torch.no_grad()
    def step(self, call: Callable[..., Any], token: torch.Tensor | None = None) -> bool:
        """Make the call, and prepare one on its likeliest token. False where there can be no further call."""
        result = call(**self.arguments)
        cache, tensors = _cache_in(result), taken_apart(result)[1].tensors
        scores = tensors.get("logits", tensors.get("0"))
        if cache is None or self.tokens is None or "token_type_ids" in self.arguments:
            return False
        if token is None:  # a module with no head repeats its last token
            token = self.tokens[:, -1:]
            if scores is not None and scores.ndim == 3:
                token = scores[:, -1].argmax(-1, keepdim=True).to(token.dtype)
        following = {f"{self.prefix}input_ids": token, self.cache_keyword: cache}
        if (mask := self.arguments.get(f"{self.prefix}attention_mask")) is not None:
            following[f"{self.prefix}attention_mask"] = torch.cat([mask, torch.ones_like(mask[:, :1])], 1)
        if (positions := self.arguments.get("position_ids")) is not None:
            following["position_ids"] = positions[..., -1:] + 1
        if self.prefix:
            encoded = self.arguments.get("encoder_outputs") or (tensors.get("encoder_last_hidden_state"),)
            following |= {"encoder_outputs": encoded, "attention_mask": self.arguments.get("attention_mask")}
        kept = {name: self.arguments[name] for name in ("use_cache", "encoder_hidden_states") if name in self.arguments}
        self.arguments = {name: value for name, value in (kept | following).items() if value is not None}
        return True


def _cache_in(result: Any) -> Any:
    if isinstance(result, Mapping):
        return next((result[name] for name in CACHE_KEYWORDS if name in result), None)
    rest = result[1:] if isinstance(result, tuple | list) else ()
    return next((item for item in rest if not isinstance(item, torch.Tensor)), None)
