"""The tasks, and which of them a model is for, from its config files alone."""

from typing import NamedTuple

from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.errors import BuildError


class TaskKind(NamedTuple):
    """A row of the table.

    Attributes:
        loader: "module.function" in this package, from a `Snapshot` to a `Task`. It is imported when it is used.
        heads: How the names of its models' architectures end.
        aliases: The Hub's and the libraries' other names for it.
    """

    name: str
    loader: str
    heads: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()


GENERATION = TaskKind(  # It is no ensemble, and has no loader.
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
    GENERATION,
]


def task_named(name: object) -> TaskKind:
    for kind in TASKS:
        if name in (kind.name, *kind.aliases):
            return kind
    raise BuildError(f"task must be one of {_names()}, not {name!r}.")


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
    takes_media = task is GENERATION and snapshot.read("preprocessor_config.json")
    if task is None or takes_media:
        raise BuildError(
            f"Cannot tell the task of {snapshot.description}, whose architecture is {architecture or 'not given'}. "
            f"Pass `task` (--task) as one of {_names()}. A plain text encoder takes 'embedding'. "
            "For any other task, such as speech, or a model of another library, such as timm, load the model "
            "yourself and build it as a torch module or in a spec."
        )
    return task


def _names() -> str:
    return ", ".join(kind.name for kind in TASKS)
