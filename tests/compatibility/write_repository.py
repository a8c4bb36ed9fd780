"""Builds a small repository with a release of tritonbuild, and archives it with its expected outputs.

Unpack the release, and run this file with that folder and its tests on PYTHONPATH:

    PYTHONPATH=/path/to/release:/path/to/release/tests python write_repository.py releases/RELEASE.tar.gz

The archive contains `models/` and `recorded.json`. The third-party wheels that the build unpacked are too large
to keep, so `recorded.json` lists them instead. The expected outputs come from transformers and sentence-transformers.
"""

import importlib
import importlib.metadata
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd
import sentence_transformers
import tiny_hub
from support import linear, rows

import tritonbuild as tb

KEY = Path(__file__).parent / "formats/test-only.key"
TEXTS = ["the film and the key", "Maria", "", "москва 東京 " * 30]
PROMPTS = ["Once upon a time", "Hi", "東京"]
PARAMETERS = [{}, {"max_new_tokens": 5}, {"num_beams": 3}, {"repetition_penalty": 1.8}]
CODE = """\
def double(x):
    return 2 * x


class Offset:
    def load(self, model_dir):
        return float((model_dir / "offset.txt").read_text())

    def invoke(self, x, model, parameters):
        return x * parameters.get("factor", 1) + model


def words(texts):
    yield from texts[0].upper().split()


def table(frame):
    return frame.assign(total=frame["price"] * frame["count"])
"""


def build_code(work, models):
    (work / "stored.py").write_text(CODE)
    (work / "offset.txt").write_text("0.5")
    sys.path.insert(0, str(work))
    stored = importlib.import_module("stored")
    for version in (1, 2):
        tb.build(linear(work / "m.onnx", version), models, name="network", version=version, examples=rows(1))
    tb.build(stored.Offset(), models, name="spec", examples=rows(1), files=[work / "offset.txt"])
    tb.build(stored.words, models, name="words", examples=["a b", "c"])
    pipeline = tb.Pipeline(stored.double, tb.Step(linear(work / "m.onnx"), name="layer"))
    tb.build(pipeline, models, name="pipeline", examples=rows(1))
    frame = pd.DataFrame({"price": [1.5, 2.0], "count": [2, 3], "size": pd.Categorical(["S", "L"])})
    tb.build(stored.table, models, name="table", examples=frame)


def build_hub_models(work, models):
    """Build the Hugging Face models, and return the outputs that the original libraries compute for them."""
    embedder, generator = tiny_hub.embedder(work / "embedder"), tiny_hub.generator(work / "generator")
    tb.build(embedder, models, name="embed", machine=1)
    tb.build(generator, models, name="writer", machine=1)
    encode = sentence_transformers.SentenceTransformer(str(embedder)).encode
    return {
        "embed": [
            {"texts": TEXTS, "parameters": given, "answer": encode(TEXTS, **given).tolist()}
            for given in ({}, {"prompt_name": "query"})
        ],
        "writer": [
            {
                "texts": PROMPTS,
                "parameters": given,
                "answer": [tiny_hub.generated(generator, prompt, **given) for prompt in PROMPTS],
            }
            for given in PARAMETERS
        ],
    }


def remove_wheels(models):
    """Delete the unpacked wheels, and return the list of wheels for each model.

    The scripts in bin/ are kept, because pip generates them and they are not in the wheels.
    """
    wheels = {}
    for folder in sorted(models.glob("*/1/wheels/x86_64")):
        model = folder.parents[2]
        requires = json.loads((model / "tritonbuild.json").read_text())["versions"]["1"]["requires"]
        packages = [info.stem.split("-") for info in folder.glob("*.dist-info")]
        wheels[model.name] = [
            {"requirement": f"{package}=={version}", "python": python}
            for package, version in packages
            for python in (["3.10"] if package == "tokenizers" else requires["pythons"])
        ]
        for part in folder.iterdir():
            if part.name != "bin":
                shutil.rmtree(part)
    return wheels


def anonymous(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def main(archive):
    with tempfile.TemporaryDirectory() as scratch:
        work, models = Path(scratch), Path(scratch, "models")
        os.environ["TRITONBUILD_KEY_FILE"] = shutil.copy(KEY, scratch)
        build_code(work, models)
        answers = build_hub_models(work, models)
        recorded = {
            "libraries": {
                name: importlib.metadata.version(name) for name in ("transformers", "sentence-transformers")
            },
            "digests": tb.verify(models),
            "wheels": remove_wheels(models),
            "answers": answers,
        }
        (work / "recorded.json").write_text(json.dumps(recorded, indent=2))
        with tarfile.open(archive, "x:gz") as tar:
            for name in ("recorded.json", "models"):
                tar.add(work / name, name, filter=anonymous)


if __name__ == "__main__":
    print("Building with", Path(tb.__file__).parent)
    main(sys.argv[1])
