"""Tiny Hugging Face models with random weights, saved in the libraries' standard formats."""

import functools
import io
import string

import sentence_transformers
import tokenizers
import torch
import transformers
from PIL import Image
from sentence_transformers.sentence_transformer import modules
from sklearn.datasets import load_sample_images

LETTERS = string.ascii_letters + string.digits + "москва東京"
WORDS = ["the", "and", "film", "key", "query", "Maria", "Lisbon", "##ing", "##ed"]
VOCABULARY = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    *WORDS,
    *LETTERS,
    *(f"##{c}" for c in LETTERS),
    *".,!?:",
]
SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "initializer_range": 0.2,  # With the default of 0.02, every text would produce nearly the same output.
}
TEXTS = [
    "Maria liked the film",
    "",
    "москва 東京 👋",
    "a key " * 200,
    "No!",
    "Walking and talking, in Lisbon.",
    "zq " * 13,
]
CHAT_TEMPLATE = """{{ bos_token }}
{%- for message in messages %}
    {% if message.role == 'system' and not loop.first %}{{ raise_exception('Only the first can be system') }}{% endif %}
{{ message.role }}: {{ message.content | trim }}
{% endfor %}
{% if add_generation_prompt %}assistant:{% endif %}"""
_ENCODER = {**SIZES, "num_hidden_layers": 1}  # Exporting takes several seconds per layer.


def text_model(folder, kind, labels=None, **config):
    torch.manual_seed(0)
    if labels:
        config.update(id2label=dict(enumerate(labels)), label2id={label: n for n, label in enumerate(labels)})
    settings = kind.config_class(
        vocab_size=len(VOCABULARY), max_position_embeddings=96, pad_token_id=0, **{**_ENCODER, **config}
    )
    kind(settings).save_pretrained(folder)
    vocabulary = {token: number for number, token in enumerate(VOCABULARY)}
    transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(folder)
    return folder


def embedder(folder, kind=transformers.BertModel, **config):
    """Save an embedding model that uses every optional feature.

    It has a prompt that is excluded from pooling, a dense layer, and its own maximum sequence length.
    """
    parts = [
        modules.Transformer(str(text_model(folder / "base", kind, **config)), max_seq_length=48),
        modules.Pooling(32, ("mean", "max"), include_prompt=False),
        modules.Dense(64, 16),
        modules.Normalize(),
    ]
    prompts = {"query": "query: ", "document": "the film: "}
    model = sentence_transformers.SentenceTransformer(
        modules=parts, prompts=prompts, default_prompt_name="document"
    )
    model.save(str(folder / "model"), create_model_card=False)
    return folder / "model"


def image_model(folder):
    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=32, patch_size=8, id2label=dict(enumerate("abc")), **_ENCODER)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}).save_pretrained(folder)
    return folder


def image_encoder(folder, kind=transformers.Dinov2Model, **config):
    torch.manual_seed(0)
    kind(kind.config_class(image_size=32, patch_size=8, **{**_ENCODER, **config})).save_pretrained(folder)
    transformers.BitImageProcessorPil(size={"shortest_edge": 36}, crop_size=32).save_pretrained(folder)
    return folder


def detector(folder, kind=transformers.DetrForObjectDetection, processor=transformers.DetrImageProcessorPil):
    """Save a model of the DETR family. Its weights are large enough for the boxes to depend on the image."""
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16], depths=[1], layer_type="basic", out_indices=[1]
    )
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = kind.config_class(
        backbone_config=backbone,
        d_model=32,
        num_queries=12,
        id2label=dict(enumerate(["boat", "flor", "塔"])),
        **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()},
    )
    model = kind(config)
    for name, weight in model.named_parameters():
        if "backbone" not in name and weight.ndim > 1:
            torch.nn.init.normal_(weight, std=2.0 if "query_position" in name else 0.2)
    model.save_pretrained(folder)
    processor(size={"shortest_edge": 48, "longest_edge": 80}).save_pretrained(folder)
    return folder


def photographs():
    """Return the two photographs that ship with scikit-learn, as a JPEG file and a PNG file."""
    temple, flower = map(Image.fromarray, load_sample_images().images)
    return [saved(temple, "JPEG"), saved(flower)]


def saved(image, form="PNG", **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def opened(files):
    return [Image.open(io.BytesIO(file)) for file in files]


def generator(folder, kind=transformers.GPT2LMHeadModel, context=160, **config):
    """Save a text generation model. Its tokens are single bytes, so a non-ASCII character needs several tokens."""
    torch.manual_seed(0)
    settings = kind.config_class(
        vocab_size=_save_tokenizer(folder, sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())),
        max_position_embeddings=context,
        bos_token_id=0,
        eos_token_id=0,
        **SIZES,
        **config,
    )
    kind(settings).save_pretrained(folder)
    return folder


def chatter(folder, template=CHAT_TEMPLATE, **config):
    """Save a text generation model with a chat template. Its tokenizer adds a start token, as the template does."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(generator(folder, **config), add_bos_token=True)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return folder


def translator(folder, **tokenizer):
    """Save an encoder-decoder text generation model. Its tokens are letters, a space and punctuation."""
    torch.manual_seed(0)
    settings = transformers.T5Config(
        vocab_size=_save_tokenizer(
            folder, f"{string.ascii_letters}Ġ.,:", pad_token="<|endoftext|>", **tokenizer
        ),
        d_model=32,
        d_kv=8,
        d_ff=64,
        num_layers=2,
        num_heads=4,
        initializer_factor=3.0,  # Larger weights than usual, as in SIZES.
        decoder_start_token_id=0,
        eos_token_id=0,
    )
    transformers.T5ForConditionalGeneration(settings).save_pretrained(folder)
    return folder


def _save_tokenizer(folder, alphabet, **special):
    """Save a tokenizer, and return the size of its vocabulary."""
    vocabulary = {token: number for number, token in enumerate(["<|endoftext|>", *alphabet])}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[], **special).save_pretrained(folder)
    return len(vocabulary)


def generated(folder, prompt, **parameters):
    """Return the text that transformers generates for the prompt, without the prompt itself."""
    tokenizer, model = _loaded(str(folder))
    inputs = tokenizer(prompt, return_tensors="pt")
    length = {} if {"max_length", "max_new_tokens"} & parameters.keys() else {"max_new_tokens": 20}
    token_ids = model.generate(**inputs, tokenizer=tokenizer, **length, **parameters)[0]
    new = token_ids if model.config.is_encoder_decoder else token_ids[inputs.input_ids.shape[1] :]
    return tokenizer.decode(new, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def answered(folder, conversation, **parameters):
    """Return the answer that transformers generates, and the numbers of tokens in the prompt and in the answer."""
    tokenizer, model = _loaded(str(folder))
    inputs = tokenizer.apply_chat_template(conversation, add_generation_prompt=True, return_tensors="pt")
    before = inputs.input_ids.shape[1]
    new = model.generate(**inputs, **{"max_new_tokens": 20, "do_sample": False, **parameters})[0, before:]
    return (
        tokenizer.decode(new, skip_special_tokens=True, clean_up_tokenization_spaces=False),
        before,
        len(new),
    )


@functools.cache
def _loaded(name):
    has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    return transformers.AutoTokenizer.from_pretrained(name), kind.from_pretrained(name, dtype="float32")
