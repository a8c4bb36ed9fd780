"""Writes a small project that builds with no framework installed."""

from pathlib import Path

from tritonbuild.errors import TritonBuildError
from tritonbuild.repository.project_file import PROJECT_FILE

_FILES = {
    PROJECT_FILE: """\
# `tritonbuild build` builds the models in this file that are out of date. Paths are relative to this file.
repository = "models"

# Keys up here are defaults for every model.
# target = "25.09"

# Each model has a table with the arguments of `tb.build`.
[models.normalize]
source = "normalize.py:normalize"
max_batch_size = 32

# [models.ranker]
# source = "ranker.onnx"
# examples = "ranker_inputs.npy"

# `tritonbuild deploy production` uses this table.
# [deployments.production]
# to = "sagemaker"
# models = ["normalize"]
# role = "SageMakerRole"
# instance_type = "ml.c6i.xlarge"
""",
    "normalize.py": '''\
"""A first model. Replace it with your own."""

import numpy as np

examples = [np.array([[3.0, 4.0], [1.0, 0.0]], np.float32)]


def normalize(vectors):
    """Scale each row to a length of 1."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
''',
}


def write_starter(folder: Path) -> list[Path]:
    """Write the files, and return their paths. Nothing is written if one of them exists."""
    paths = [folder / name for name in _FILES]
    for path in paths:
        if path.exists():
            raise TritonBuildError(f"{path} already exists. Edit it, or start the project in another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        path.write_text(_FILES[path.name])
    return paths
