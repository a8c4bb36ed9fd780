"""Loads a detector whose checkpoint names a ResNet from timm, with transformers' own ResNet in its place.

The two compute the same function and differ only in the names of their weights. timm is then not needed, and neither
is torchvision, which timm imports and which works only with one version of torch.
"""

from typing import Any

import transformers

from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.loading import load_model

_RESNETS = {
    "resnet18": ("basic", [2, 2, 2, 2]),
    "resnet34": ("basic", [3, 4, 6, 3]),
    "resnet50": ("bottleneck", [3, 4, 6, 3]),
    "resnet101": ("bottleneck", [3, 4, 23, 3]),
    "resnet152": ("bottleneck", [3, 8, 36, 3]),
}
_WIDTHS = {"basic": [64, 128, 256, 512], "bottleneck": [256, 512, 1024, 2048]}


def load_detector(snapshot: Snapshot) -> tuple[Any, list[str]]:
    """Return the model, and notes for the report."""
    kind = transformers.AutoModelForObjectDetection
    config = transformers.AutoConfig.from_pretrained(snapshot.folder, trust_remote_code=False)
    timm = getattr(config, "backbone_config", None)
    name = timm.backbone.partition(".")[0] if timm and timm.model_type == "timm_backbone" else None
    # transformers' ResNet has no dilated convolutions, which timm uses for a smaller output stride.
    if timm is None or name not in _RESNETS or getattr(timm, "output_stride", None) not in (None, 32):
        return load_model(kind, snapshot), []
    layer_type, depths = _RESNETS[name]
    config.backbone_config = transformers.ResNetConfig(
        layer_type=layer_type,
        depths=depths,
        hidden_sizes=_WIDTHS[layer_type],
        out_indices=list(timm.out_indices),
    )
    model = load_model(kind, snapshot, config=config, key_mapping=_renamed_weights())
    return model, [
        f"the backbone, timm's {name}, was loaded as transformers' equivalent ResNet, which needs no timm"
    ]


def _renamed_weights() -> dict[str, str]:
    """Map patterns for the names of timm's weights to the names in transformers."""
    names = {r"model\.conv1\.": "model.embedder.embedder.convolution."}
    names[r"model\.bn1\."] = "model.embedder.embedder.normalization."
    parts = {r"downsample\.0": "shortcut.convolution", r"downsample\.1": "shortcut.normalization"}
    for layer in range(3):
        parts[f"conv{layer + 1}"] = f"layer.{layer}.convolution"
        parts[f"bn{layer + 1}"] = f"layer.{layer}.normalization"
    for stage in range(4):
        for old, new in parts.items():
            names[rf"model\.layer{stage + 1}\.(\d+)\.{old}\."] = (
                rf"model.encoder.stages.{stage}.layers.\1.{new}."
            )
    return names
