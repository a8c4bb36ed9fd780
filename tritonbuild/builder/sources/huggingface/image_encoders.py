"""Recognizes a model that encodes images and has no head, from its config files alone."""

from tritonbuild.builder.sources.huggingface.hub import Snapshot

# The configs of models that also take text, video or sound, or that have a decoder, set one of these.
_OTHER_MODELS = ("vocab_size", "text_config", "num_frames", "num_mel_bins", "is_encoder_decoder")


def is_image_encoder(snapshot: Snapshot) -> bool:
    """Whether the model is a base model such as Dinov2Model or ViTModel, with an image processor."""
    config, processor = snapshot.read("config.json"), snapshot.read("preprocessor_config.json")
    architecture = (config.get("architectures") or [""])[0]
    return (
        architecture.endswith(("Model", "VisionModelWithProjection"))
        and ("num_channels" in config or "patch_size" in config)
        and "size" in processor
        and not any(map(config.get, _OTHER_MODELS))
    )
