"""Tiny Hugging Face models with random weights, saved as the libraries save them."""

import string

import sentence_transformers
import torch
import transformers
from sentence_transformers.sentence_transformer import modules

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
    "initializer_range": 0.2,  # With the usual 0.02, every text would get nearly the same answer.
}


def text_model(folder, kind, labels=None, **config):
    torch.manual_seed(0)
    if labels:
        config.update(id2label=dict(enumerate(labels)), label2id={label: n for n, label in enumerate(labels)})
    settings = kind.config_class(
        vocab_size=len(VOCABULARY), max_position_embeddings=96, pad_token_id=0, **SIZES, **config
    )
    kind(settings).save_pretrained(folder)
    vocabulary = {token: number for number, token in enumerate(VOCABULARY)}
    transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(folder)
    return folder


def embedder(folder, kind=transformers.BertModel):
    """With all that a model can ask for: a prompt that is not pooled, a dense layer, and a limit of its own."""
    parts = [
        modules.Transformer(str(text_model(folder / "base", kind)), max_seq_length=48),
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
    config = transformers.ViTConfig(image_size=32, patch_size=8, id2label=dict(enumerate("abc")), **SIZES)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}).save_pretrained(folder)
    return folder
