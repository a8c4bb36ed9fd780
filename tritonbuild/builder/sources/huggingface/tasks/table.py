"""Which task a model is for, from its config files alone."""

from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.errors import BuildError

# Each task, with the Hub's and the libraries' other names for it.
_TASKS = {
    "embedding": ("embeddings", "feature-extraction", "sentence-similarity"),
    "text-classification": ("sentiment-analysis",),
    "reranking": ("rerank", "text-ranking"),
    "token-classification": ("ner",),
    "question-answering": (),
    "image-classification": (),
    "text-generation": ("generation", "text2text-generation", "summarization", "translation"),
}
_BY_HEAD = {
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForImageClassification": "image-classification",
    "ForImageClassificationWithTeacher": "image-classification",
    "ForCausalLM": "text-generation",
    "LMHeadModel": "text-generation",
    "ForConditionalGeneration": "text-generation",
    "MTModel": "text-generation",
}


def task_named(name: object) -> str:
    for task, aliases in _TASKS.items():
        if name in (task, *aliases):
            return task
    raise BuildError(f"task must be one of {', '.join(_TASKS)}, not {name!r}.")


def detect_task(snapshot: Snapshot) -> str:
    config = snapshot.read("config.json")
    kind = snapshot.read("config_sentence_transformers.json").get("model_type")
    if kind == "CrossEncoder":
        return "reranking"
    if snapshot.read("modules.json") and kind in (None, "SentenceTransformer"):
        return "embedding"
    architecture = (config.get("architectures") or [""])[0]
    task = next((task for head, task in _BY_HEAD.items() if architecture.endswith(head)), None)
    one_score = len(config.get("id2label", "ab")) == 1 and config.get("problem_type") != "regression"
    if task == "text-classification" and (one_score or "sbert_ce_default_activation_function" in config):
        return "reranking"
    takes_media = task == "text-generation" and snapshot.read("preprocessor_config.json")
    if task is None or takes_media:
        raise BuildError(
            f"Cannot tell the task of {snapshot.description}, whose architecture is {architecture or 'not given'}. "
            f"Pass `task` (--task) as one of {', '.join(_TASKS)}. A plain text encoder takes 'embedding'. "
            "For any other task, such as speech, or a model of another library, such as timm, load the model "
            "yourself and build it as a torch module or in a spec."
        )
    return task
