"""The supported tasks, and detecting a model's task from its config files alone."""

from typing import NamedTuple

from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.image_encoders import is_image_encoder
from tritonbuild.errors import BuildError


class TaskKind(NamedTuple):
    """One supported task.

    Attributes:
        loader: The "module.function" in this package that creates a `Task` from a `Snapshot`. It is imported on
            use.
        heads: The suffixes of the architecture names that have this task.
        aliases: Other names that the Hub and the libraries use for the task.
    """

    name: str
    loader: str
    heads: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()


# Speech recognition and text generation are not built as ensembles, so they have no loader.
SPEECH = TaskKind(
    "speech-recognition",
    "",
    ("WhisperForConditionalGeneration", "ForCTC"),
    ("automatic-speech-recognition",),
)
GENERATION = TaskKind(
    "text-generation",
    "",
    ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "MTModel"),
    ("generation", "text2text-generation", "summarization", "translation"),
)
TASKS = [
    TaskKind(
        "embedding", "sentences.embedding", (), ("embeddings", "feature-extraction", "sentence-similarity")
    ),
    TaskKind(
        "text-classification", "classifying.texts", ("ForSequenceClassification",), ("sentiment-analysis",)
    ),
    TaskKind("reranking", "sentences.reranking", (), ("rerank", "text-ranking")),
    TaskKind("token-classification", "classifying.tokens", ("ForTokenClassification",), ("ner",)),
    TaskKind("question-answering", "answering.question_answering", ("ForQuestionAnswering",)),
    TaskKind(
        "image-classification",
        "classifying.images",
        ("ForImageClassification", "ForImageClassificationWithTeacher"),
    ),
    TaskKind("image-embedding", "vision.embedding", (), ("image-feature-extraction",)),
    TaskKind("object-detection", "detecting.objects", ("ForObjectDetection",)),
    TaskKind("zero-shot-classification", "zero_shot.classification", (), ("zero-shot",)),
    SPEECH,
    GENERATION,
]


def task_named(name: object) -> TaskKind:
    for kind in TASKS:
        if name in (kind.name, *kind.aliases):
            return kind
    raise BuildError(f"The argument `task` must be one of {_names()}, but it is {name!r}.")


def detect_task(snapshot: Snapshot) -> TaskKind:
    config = snapshot.read("config.json")
    kind = snapshot.read("config_sentence_transformers.json").get("model_type")
    if kind == "CrossEncoder":
        return task_named("reranking")
    if snapshot.read("modules.json") and kind in (None, "SentenceTransformer"):
        return task_named("embedding")
    architecture = (config.get("architectures") or [""])[0]
    task = next((own for own in TASKS if architecture.endswith(own.heads)), None)
    one_score = len(config.get("id2label", "ab")) == 1 and config.get("problem_type") != "regression"
    is_cross_encoder = one_score or "sbert_ce_default_activation_function" in config
    if task is task_named("text-classification") and is_cross_encoder:
        return task_named("reranking")
    if task is None and is_image_encoder(snapshot):
        return task_named("image-embedding")
    takes_media = task is GENERATION and snapshot.read("preprocessor_config.json")
    if task is None or takes_media:
        raise BuildError(
            f"tritonbuild cannot detect the task of {snapshot.description}, whose architecture is "
            f"{architecture or 'not specified'}. Choose it with `tb.build(task=...)` from: {_names()}. For a "
            "plain text encoder, choose 'embedding', and for a plain image encoder, 'image-embedding'. For any other "
            "task, or a model from another library such as timm, load the model yourself and build it as a torch "
            "module or in a spec."
        )
    return task


def _names() -> str:
    return ", ".join(kind.name for kind in TASKS)
