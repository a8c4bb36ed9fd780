"""CTranslate2's converter, extended to prepare the output layer for INT8 quantization.

In GPT-2 and similar models, a few input features of that layer are hundreds of times larger than the others, so INT8
would round the others to zero. This converter folds the features' mean into the layer's bias and their scale into its
weights. In exact arithmetic, that does not change the output.
"""

from __future__ import annotations

from typing import Any

import torch
import transformers
from ctranslate2.converters import TransformersConverter

_SAMPLE = (
    "By the time the ferry left, it had begun to rain. Nobody on deck seemed to mind; a child counted 14 gulls, "
    'and her father read the news aloud.\n\n"Prices rose by 3.5% in March," he said. def total(rows): return '
    "sum(rows)\nWie spät ist es? Il est midi. Сейчас полдень. 今は正午です。What would you do, if you could choose?"
)


class Converter(TransformersConverter):  # type: ignore[misc]
    def __init__(self, source: str, for_int8: bool) -> None:
        super().__init__(source)
        self._source, self._for_int8 = source, for_int8
        self._features: Any = None

    def load_model(self, *arguments: Any, **options: Any) -> Any:
        model = super().load_model(*arguments, **options)
        if self._for_int8 and not model.config.is_encoder_decoder:
            self._features = _last_features(model, transformers.AutoTokenizer.from_pretrained(self._source))
        return model

    def _load(self) -> Any:
        spec = super()._load()
        norm, linear = getattr(spec.decoder, "layer_norm", None), spec.decoder.projection
        has_shift = isinstance(getattr(norm, "beta", None), torch.Tensor)
        if self._features is not None and has_shift and norm.beta.shape == linear.weight.shape[1:]:  # type: ignore[union-attr]
            _smooth_features(norm, linear, self._features)
        return spec


def _last_features(model: Any, tokenizer: Any) -> Any:
    found = []
    hook = model.get_output_embeddings().register_forward_pre_hook(lambda _, given: found.append(given[0]))
    length = getattr(model.config, "max_position_embeddings", None)
    with torch.no_grad():
        model(tokenizer(_SAMPLE, return_tensors="pt").input_ids[:, :length])
    hook.remove()
    return found[0][0].float()


def _smooth_features(norm: Any, linear: Any, features: Any) -> None:
    weight, mean = linear.weight.detach().float(), features.mean(0)
    scale = ((features - mean).abs().amax(0).clamp(min=1e-5) / weight.abs().amax(0).clamp(min=1e-5)).sqrt()
    linear.bias = weight @ mean + (linear.bias.detach() if linear.has_bias() else 0)
    linear.weight = weight * scale
    norm.gamma, norm.beta = norm.gamma.detach() / scale, (norm.beta.detach() - mean) / scale
