"""Compares `check` with real Triton on seeded random mutations of valid repositories.

    python tests/mutations.py [COUNT [FIRST_SEED]]

This prints how often `check` and Triton agree on whether a repository loads, and each case where they disagree.
"""

import contextlib
import os
import random
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import urllib3

from tritonbuild.checks.api import check_models
from tritonbuild.repository import config as configs
from tritonbuild.repository.targets import EMBEDDED, resolve_target
from tritonbuild.server.installation import assemble_embedded

CODE = """import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, args):
        self.decoupled = '"decoupled":true' in args["model_config"].replace(" ", "")

    def execute(self, requests):
        if not self.decoupled:
            return [pb_utils.InferenceResponse([]) for _ in requests]
        for request in requests:
            request.get_response_sender().send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
X = 'input { name: "x" data_type: TYPE_FP32 dims: [2, 3] }'
Y = 'output { name: "y" data_type: TYPE_FP32 dims: [2, 3] }'
PLAIN = f'backend: "python" max_batch_size: 8 {X} {Y}'
DECOUPLED = f"{PLAIN} model_transaction_policy {{ decoupled: true }}"
JOIN = f'{PLAIN} input {{ name: "z" data_type: TYPE_FP32 dims: [-1, 3] }}'
CONTROLS = """
    control_input { name: "start" control { kind: CONTROL_SEQUENCE_START int32_false_true: [0, 1] } }
    control_input { name: "end" control { kind: CONTROL_SEQUENCE_END fp32_false_true: [0, 1] } }
    control_input { name: "id" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_UINT64 } }"""
STATE = """state { input_name: "in" output_name: "out" data_type: TYPE_FP32 dims: [-1, 3]
    initial_state { name: "first" data_type: TYPE_FP32 dims: [2, 3] data_file: "six" } }"""


def ensemble(*steps):
    """An ensemble's config. Each step is a model's name, the tensors for its inputs x and z, and its output tensor."""
    text = ""
    for model, inputs, output in steps:
        maps = " ".join(
            f'input_map {{ key: "{k}" value: "{v}" }}' for k, v in zip("xz", inputs, strict=False)
        )
        text += f'step {{ model_name: "@{model}" model_version: -1 {maps} output_map {{ key: "y" value: "{output}" }} }}'
    return f'platform: "ensemble" max_batch_size: 4 {X} {Y} ensemble_scheduling {{ {text} }}'


# Each entry is a valid repository, with its main model first. "@" is replaced with a prefix that is unique to the case.
BASES = [
    {
        "m": f'{PLAIN} name: "@m" instance_group {{ kind: KIND_CPU count: 1 }} version_policy {{ specific {{ versions: 1 }} }}'
    },
    {
        "m": """input { name: "x" data_type: TYPE_UINT8 dims: [3, 2, -1] format: FORMAT_NCHW reshape { shape: [6, -1] } }
        output { name: "y" data_type: TYPE_FP32 dims: [4] label_filename: "labels.txt" }
        version_policy { latest { num_versions: 1 } } response_cache { enable: true }"""
    },
    {
        "m": f"""{PLAIN} dynamic_batching {{ preferred_batch_size: [2, 4] priority_levels: 2 default_priority_level: 1
        priority_queue_policy {{ key: 1 value {{ timeout_action: DELAY default_timeout_microseconds: 10 }} }} }}"""
    },
    {
        "m": f"{PLAIN} dynamic_batching {{ preserve_ordering: true default_queue_policy {{ default_timeout_microseconds: 5 }} }}"
    },
    {"m": f"{PLAIN} sequence_batching {{ direct {{ minimum_slot_utilization: 0.5 }} {CONTROLS} }}"},
    {
        "m": f"{PLAIN} sequence_batching {{ oldest {{ max_candidate_sequences: 2 preferred_batch_size: 2 }} {STATE} }}"
    },
    {
        "m": """backend: "python" max_batch_size: 4 dynamic_batching { }
        input { name: "x" data_type: TYPE_FP32 dims: [-1] allow_ragged_batch: true }
        output { name: "y" data_type: TYPE_FP32 dims: [1] reshape { } }
        batch_input { kind: BATCH_ELEMENT_COUNT target_name: "n" data_type: TYPE_INT32 source_input: "x" }
        batch_output { kind: BATCH_SCATTER_WITH_INPUT_SHAPE target_name: "y" source_input: "x" }"""
    },
    {
        "m": f"""{PLAIN} input {{ name: "z" data_type: TYPE_STRING dims: [-1] }} model_warmup {{ name: "w" batch_size: 2
        inputs {{ key: "x" value {{ data_type: TYPE_FP32 dims: [2, 3] input_data_file: "six" }} }}
        inputs {{ key: "z" value {{ data_type: TYPE_STRING dims: [2] input_data_file: "two" }} }} }}"""
    },
    {
        "m": f"""backend: "python" {X} {Y} model_warmup {{ batch_size: 1
        inputs {{ key: "x" value {{ data_type: TYPE_FP32 dims: [2, 3] zero_data: true }} }} }}"""
    },
    {"m": DECOUPLED},
    {"m": ensemble(("a", ["x"], "t"), ("b", ["t", "x"], "y")), "a": PLAIN, "b": JOIN},
    {"m": ensemble(("a", ["x"], "t"), ("b", ["t", "t"], "y")), "a": DECOUPLED, "b": JOIN},
    {"m": ensemble(("a", ["x"], "y")), "a": ensemble(("b", ["x"], "y")), "b": PLAIN},
]
FILES = {
    "labels.txt": b"a\nb\n",
    "warmup/six": bytes(24),
    "warmup/two": (struct.pack("<I", 1) + b"a") * 2,
    "initial_state/six": bytes(24),
}
TEXTS = ["", "x", "y", "z", "t", "other", "@m", "@a", "@b", "six", "two", "labels.txt", "start", "0"]
NAMED_TEXTS = {
    "backend": ["", "python", "pyhton"],
    "platform": ["", "ensemble", "python", "onnxruntime_onnx"],
    "default_model_filename": ["model.py", "other.py"],
    "runtime": ["", "libtriton_python.so", "other.so"],
}
# These fields are not mutated. They refer to things on the server's machine, which `check` cannot see.
NOT_MUTATED = {"model_repository_agents", "parameters", "model_namespace"}
TEXT_EDITS = [
    lambda text, rng: "\ufeff" + text,
    lambda text, rng: text.replace("\n", "\r\n"),
    lambda text, rng: text.replace("\n", "\r"),
    lambda text, rng: "# A comment, in Zürich.\n" + text.replace("\n", " # more\n"),
    lambda text, rng: text.replace("  ", "\t").replace('"', "'"),
    lambda text, rng: text.replace(" {", ": {").replace("}", "};"),
    lambda text, rng: text.replace("{", "<").replace("}", ">"),
    lambda text, rng: text.replace("]", ",]", 1),
    lambda text, rng: text.replace(": ", rng.choice([" ", " = ", ":\u00a0", ": +", ": -", ": 0", ":"]), 1),
    lambda text, rng: text.replace(
        "8", rng.choice(["0x8", "010", "8.0", '"8"', "${size}", "8_0", "08", "9999999999"]), 1
    ),
    lambda text, rng: (
        text + rng.choice(["// note", "max_batch_size: 8", "dynamic_batching { }", "}", "input []", "\0"])
    ),
    lambda text, rng: text[: (cut := rng.randrange(len(text) + 1))] + text[cut + 1 :],
    lambda text, rng: (
        text[: (cut := rng.randrange(len(text) + 1))] + rng.choice("{}[]:,;\"'#-.\\ e") + text[cut:]
    ),
]


@dataclass
class Case:
    seed: int
    names: list[str]
    changes: list[str]
    errors: list = None
    rejection: str = None


def write_case(seed, root):
    rng, prefix = random.Random(seed), f"c{seed}_"
    base = {prefix + name: configs.parse(text) for name, text in rng.choice(BASES).items()}
    case = Case(seed, list(base), [])
    kinds = rng.choices(["field", "text", "file"], [8, 1, 1], k=rng.choice([1, 1, 2]))
    for _ in range(kinds.count("field")):
        name = rng.choice([case.names[0], *case.names])
        case.changes.append(f"{name}: {mutate(base[name], rng)}")
    texts = {name: configs.render(config).replace("@", prefix) for name, config in base.items()}
    for _ in range(kinds.count("text")):
        name, number = rng.choice(case.names), rng.randrange(len(TEXT_EDITS))
        texts[name] = TEXT_EDITS[number](texts[name], rng)
        case.changes.append(f"{name}: text edit {number}")
    for name, text in texts.items():
        for path, data in {**FILES, "config.pbtxt": text.encode(), "1/model.py": CODE.encode()}.items():
            (root / name / path).parent.mkdir(parents=True, exist_ok=True)
            (root / name / path).write_bytes(data)
    for _ in range(kinds.count("file")):
        with contextlib.suppress(OSError):
            case.changes.append(damage(root / rng.choice(case.names), rng))
    return case


def mutate(message, rng):
    """Change one field at any depth, usually a field that is already set. Returns a description of the change."""
    present = [field for field, _ in message.ListFields()]
    deep = [field for field in present if field.message_type] * 3
    fields = [field for field in message.DESCRIPTOR.fields if field.name not in NOT_MUTATED]
    if not fields:
        return "nothing"
    field = rng.choice(present + deep if present and rng.random() < 0.75 else fields)
    value = getattr(message, field.name)
    if field in present and rng.random() < 0.15:
        message.ClearField(field.name)
        return f"{field.name} cleared"
    if field.message_type and field.message_type.GetOptions().map_entry:
        key_field, value_field = field.message_type.fields
        key = rng.choice(sorted(value)) if value and rng.random() < 0.7 else scalar(key_field, rng)
        if key in value and rng.random() < 0.2:
            del value[key]
            return f"{field.name}[{key}] removed"
        if value_field.message_type:
            return f"{field.name}[{key}].{mutate(value[key], rng)}"
        value[key] = scalar(value_field, rng)
        return f"{field.name}[{key}] = {value[key]!r}"
    if hasattr(value, "extend"):
        index, action = rng.randrange(len(value)) if value else 0, rng.random() if value else 0
        if action > 0.9:
            del value[index]
            return f"{field.name}[{index}] removed"
        if not field.message_type:
            value[index : index + (action > 0.25)] = [scalar(field, rng)]
            return f"{field.name} = {list(value)}"
        if action < 0.15:
            value.add().MergeFrom(value[index])
            index = len(value) - 1
        return f"{field.name}[{index}].{mutate(value[index], rng)}"
    if field.message_type:
        value.SetInParent()
        return f"{field.name}.{mutate(value, rng)}"
    setattr(message, field.name, scalar(field, rng))
    return f"{field.name} = {getattr(message, field.name)!r}"


def scalar(field, rng):
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if field.type == field.TYPE_STRING:
        return rng.choice(NAMED_TEXTS.get(field.name, TEXTS))
    if field.type == field.TYPE_BOOL:
        return rng.random() < 0.7
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return rng.choice([-0.5, 0, 0.5, 1, 1.5])
    signed = field.type in (field.TYPE_INT32, field.TYPE_INT64)
    return rng.choice([-2, -1, -1] * signed + [0, 1, 2, 3] + [6, 9] * (field.name != "count"))


def damage(folder, rng):
    code = folder / "1" / "model.py"
    name, action = rng.choice(
        [
            *(
                (f"1 renamed to {to}", lambda to=to: (folder / "1").rename(folder / to))
                for to in ("2", "0", "01", "v1", "1a")
            ),
            *((f"{new} created", (folder / new).mkdir) for new in ("2", "0", "notes", ".ipynb_checkpoints")),
            *((f"{path} removed", (folder / path).unlink) for path in (*FILES, "config.pbtxt", "1/model.py")),
            *(
                (f"{path} truncated", lambda path=path: (folder / path).write_bytes(FILES[path][:-1]))
                for path in FILES
            ),
            ("code misnamed", lambda: code.rename(code.with_name("Model.py"))),
            ("code broken", lambda: code.write_text(CODE.replace("args):", "args)"))),
            ("class misnamed", lambda: code.write_text(CODE.replace("TritonPythonModel", "Model"))),
            ("initialize without args", lambda: code.write_text(CODE.replace("self, args", "self"))),
        ]
    )
    action()
    return f"{folder.name}: {name}"


class Loader:
    """A Triton server that loads models on request. A case that crashes the server counts as rejected."""

    def __init__(self, root, scratch):
        self.root, self.scratch = root, scratch
        self.installation = assemble_embedded(scratch)
        self.start()

    def start(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        flags = [
            f"--model-repository={self.root}",
            f"--backend-directory={self.installation.backends}",
            f"--backend-config=python,shm-region-prefix-name={self.scratch.name}_",
            "--model-control-mode=explicit",
            "--http-address=127.0.0.1",
            f"--http-port={port}",
            "--allow-grpc=false",
            "--allow-metrics=false",
        ]
        self.process = subprocess.Popen(
            [self.installation.binary, *flags],
            env={**os.environ, **self.installation.env, "CUDA_VISIBLE_DEVICES": ""},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        # If Triton crashes, its Python stub processes would keep its sockets open, so they are killed too.
        self.watcher = threading.Thread(target=self._end_stubs, args=(self.process,), daemon=True)
        self.watcher.start()
        self.pool = urllib3.HTTPConnectionPool("127.0.0.1", port, maxsize=8, retries=False, timeout=20)
        while self.process.poll() is None:
            with contextlib.suppress(urllib3.exceptions.HTTPError):
                return self.pool.request("GET", "/v2/health/live")
            time.sleep(0.1)
        raise RuntimeError("Triton did not start")

    @staticmethod
    def _end_stubs(process):
        process.wait()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def stop(self):
        self.process.kill()
        self.watcher.join()
        for region in Path("/dev/shm").glob(f"{self.scratch.name}_*"):
            region.unlink(missing_ok=True)

    def rejection(self, case):
        """Load the case's models. Returns Triton's error, "" if all of them load, or None if Triton crashed or hung."""
        try:
            for name in case.names:
                response = self.pool.request("POST", f"/v2/repository/models/{name}/load", body="{}")
                if response.status != 200:
                    return response.data.decode(errors="replace")
            return ""
        except urllib3.exceptions.HTTPError:
            return None

    def restart(self):
        self.stop()
        self.start()


def run_cases(seeds):
    """Run each case through `check` and Triton. Triton is mostly idle while it loads, so several servers run at once."""
    with ThreadPoolExecutor(6) as pool:
        parts = pool.map(
            _run_on_one_server, [seeds[start : start + 10] for start in range(0, len(seeds), 10)]
        )
        return [case for part in parts for case in part]


def _run_on_one_server(seeds):
    with tempfile.TemporaryDirectory(prefix="agreement") as scratch:
        root = Path(scratch, "models")
        root.mkdir()
        loader, cases = Loader(root, Path(scratch)), [write_case(seed, root) for seed in seeds]
        try:
            for case in cases:
                found, _ = check_models(root, case.names, resolve_target(EMBEDDED), gpus=0)
                case.errors = [finding for finding in found if finding.severity == "error"]
                case.rejection = loader.rejection(case)
                # An earlier case may have left the server in a bad state, so retry with a new server.
                if case.rejection is None and case is not cases[0]:
                    loader.restart()
                    case.rejection = loader.rejection(case)
                if case.rejection is None:
                    case.rejection = "Triton crashed or hung"
                    loader.restart()
        finally:
            loader.stop()
    return cases


def disagreements(cases):
    return [
        f"seed {case.seed}: {'; '.join(case.changes)}\n  Triton: {case.rejection[:400] or 'loads it'}\n"
        f"  check: {'; '.join(error.message for error in case.errors) or 'no error'}"
        for case in cases
        if bool(case.rejection) != bool(case.errors)
    ]


if __name__ == "__main__":
    count, first = (*map(int, sys.argv[1:]), *[1000, 0][len(sys.argv) - 1 :])
    cases = run_cases(range(first, first + count))
    rejected = [case for case in cases if case.rejection]
    caught, false = (
        sum(bool(c.errors) for c in rejected),
        sum(bool(c.errors) for c in cases if not c.rejection),
    )
    print(*disagreements(cases), sep="\n")
    print(f"{len(cases)} cases. Triton rejected {len(rejected)}, and check caught {caught} of those.")
    print(f"Triton loaded {len(cases) - len(rejected)}, and check reported a false error for {false}.")
    sys.exit(false > 0 or caught < 0.99 * len(rejected))
