"""Compares a served scikit-learn pipeline with the same pipeline under `mlflow models serve`."""

import contextlib
import itertools
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import urllib3
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import tritonbuild as tb
from benchmarks.measure import Result, rate

_CALLERS, _ROUNDS = 8, 5
_Call = Callable[[dict[str, Any]], Any]


def run(scratch: Path) -> Iterator[Result]:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    import mlflow.sklearn

    frame, labels = _data()
    records = json.loads(frame[:200].to_json(orient="records", double_precision=15))
    for name, estimator in (("logistic", LogisticRegression()), ("forest", RandomForestClassifier(100))):
        model, folder = _pipeline(estimator).fit(frame, labels), scratch / name
        mlflow.sklearn.save_model(
            model, folder, input_example=frame[:50], pip_requirements=[], serialization_format="cloudpickle"
        )
        tb.build(folder, scratch / f"{name}-models", name="default")
        tb.build(folder, scratch / f"{name}-models", name="library", format="python")
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(tb.serve(scratch / f"{name}-models"))
            calls = {own: _triton(server.client(own)) for own in ("default", "library")}
            calls |= {f"mlflow {n}": stack.enter_context(_mlflow(folder, n)) for n in (1, 2)}
            for call in calls.values():
                assert [call(record) for record in records] == model.predict(frame[:200]).tolist()
            rates = _rates(calls, records)
        baseline = max(rates["mlflow 1"], rates["mlflow 2"])
        for own, about, goal in (("default", "by default", 3), ("library", "with format=python", None)):
            detail = f"{rates[own]:.0f} vs. {baseline:.0f} requests per second"
            yield Result(
                f"{name} pipeline {about} vs. mlflow models serve", rates[own] / baseline, "x", detail, goal
            )


def _data() -> tuple[pd.DataFrame, Any]:
    """Return 2,000 rows with eight columns of numbers and four of text, in which 5% of the values are missing."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({f"number{index}": random.normal(size=2000) for index in range(8)})
    frame = frame.assign(**{f"text{index}": random.choice(list("abcdef"), 2000) for index in range(4)})
    score = frame["number0"] + frame["number1"] * (frame["text0"] == "a") + random.normal(size=2000)
    gaps = pd.DataFrame(random.random(frame.shape) < 0.05, columns=frame.columns)
    gaps.iloc[:200] = False  # MLflow rejects a row whose only value in a column is null.
    return frame.mask(gaps), np.where(score > 0, "yes", "no")


def _pipeline(estimator: Any) -> Any:
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    texts = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    return make_pipeline(make_column_transformer((numbers, slice(0, 8)), (texts, slice(8, 12))), estimator)


def _triton(client: tb.Client) -> _Call:
    return lambda record: client.predict([record])["label"][0]


def _rates(calls: dict[str, _Call], records: list[dict[str, Any]]) -> dict[str, float]:
    found: dict[str, list[float]] = {name: [] for name in calls}
    rows = itertools.cycle(records)
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            found[name].append(
                rate(lambda call=call: call(next(rows)), _CALLERS, 200 if name == "default" else 25)
            )
    return {name: statistics.median(own) for name, own in found.items()}


@contextlib.contextmanager
def _mlflow(folder: Path, workers: int) -> Iterator[_Call]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "models", "serve", "--env-manager", "local", "-m", str(folder)]
    command += ["--host", "127.0.0.1", "--port", str(port), "--workers", str(workers)]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # It starts uvicorn by name.
    pool = urllib3.HTTPConnectionPool(
        "127.0.0.1", port, maxsize=_CALLERS, retries=urllib3.Retry(2, allowed_methods=None)
    )

    def call(record: dict[str, Any]) -> Any:
        return pool.request("POST", "/invocations", json={"dataframe_records": [record]}).json()[
            "predictions"
        ][0]

    process = psutil.Popen(
        command, env={**os.environ, "PATH": path}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        while process.poll() is None:
            with contextlib.suppress(urllib3.exceptions.HTTPError):
                pool.request("GET", "/ping", retries=False)
                break
            time.sleep(0.5)
        else:
            raise RuntimeError(f"MLflow did not start: {' '.join(command)}")
        yield call
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in (*process.children(recursive=True), process):
                member.kill()
        process.wait()
