"""Stand-ins for what needs a GPU: `trtexec`, Triton's TensorRT backend, and the `tensorrt` package's library.

A stand-in's "plan" is the ONNX graph, with a record of how it was asked for as the graph's doc string.
"""

import io
import json
import subprocess
import tarfile
from pathlib import Path

import onnx

# An input's name tells it to misbehave.
TRTEXEC = r"""#!/usr/bin/python3
import json, pathlib, struct, sys, time

flags = dict(argument.lstrip("-").partition("=")[::2] for argument in sys.argv[1:])
shapes = flags.get("minShapes", "")
print("[I] TensorRT version: 10.13.3", flush=True)
if "hangs" in shapes:
    time.sleep(600)
if "fails" in shapes:
    pathlib.Path(flags["saveEngine"]).write_bytes(b"half a plan")
    sys.exit("[I] Parsing\n[E] [TRT] No importer registered for op: Mystery")
if "silent" in shapes:
    sys.exit(0)
timings = pathlib.Path(flags["timingCacheFile"])
builds = int(timings.read_text()) + 1 if timings.exists() else 1
timings.write_text(str(builds))
graph = pathlib.Path(flags["onnx"]).read_bytes()
if "wrong" in shapes:
    graph = graph.replace(struct.pack("f", 0.5), struct.pack("f", 0.6))
record = json.dumps({"flags": flags, "builds": builds}).encode()
doc_string = bytes([6 << 3 | 2, len(record) & 127 | 128, len(record) >> 7]) + record
pathlib.Path(flags["saveEngine"]).write_bytes(graph + doc_string)
"""

TRITONSERVER = r"""#!/bin/sh
cp -rL "${1#*=}" /tmp/models
for config in /tmp/models/*/config.pbtxt; do
    sed -i 's/KIND_GPU/KIND_CPU/; /gpus:/d; s/"tensorrt"/"onnxruntime" default_model_filename: "model.plan"/' $config
    echo 'parameters { key: "session.disable_quant_qdq" value { string_value: "1" } }' >>$config
done
exec /opt/tritonserver/bin/tritonserver --model-repository=/tmp/models
"""

# The real bindings, with a recorder in place of the two objects that need the library. A recorder has only
# the real class's attributes.
PACKAGE = """
import json, os, pathlib
from unittest import mock

import tensorrt_bindings as real
from tensorrt_bindings import BuilderFlag, Dims, Logger, NetworkDefinitionCreationFlag

__version__ = real.__version__
init_libnvinfer_plugins = mock.Mock(spec_set=real.init_libnvinfer_plugins)
builder, parser, config, profile, cache = (
    mock.NonCallableMock(spec_set=dir(kind))
    for kind in (real.Builder, real.OnnxParser, real.IBuilderConfig, real.IOptimizationProfile, real.ITimingCache)
)
Builder, OnnxParser = mock.Mock(return_value=builder), mock.Mock(return_value=parser)
builder.create_builder_config.return_value = config
builder.create_optimization_profile.return_value = profile
config.create_timing_cache.return_value = cache
cache.serialize.return_value = b"timings"


def serialized(network, given):
    assert given is config and config.add_optimization_profile.call_args == mock.call(profile)
    flags = real.NetworkDefinitionCreationFlag
    record = {
        "strongly_typed": builder.create_network.call_args == mock.call(1 << int(flags.STRONGLY_TYPED)),
        "cleared": config.clear_flag.call_args.args[0].name,
        "shapes": {c.args[0]: [list(dims) for dims in c.args[1:]] for c in profile.set_shape.call_args_list},
        "timings": config.create_timing_cache.call_args.args[0].decode(),
        "gpu": os.environ["CUDA_VISIBLE_DEVICES"],
    }
    text = json.dumps(record).encode()
    graph = pathlib.Path(parser.parse_from_file.call_args.args[0]).read_bytes()
    return graph + bytes([6 << 3 | 2, len(text) & 127 | 128, len(text) >> 7]) + text


builder.build_serialized_network.side_effect = serialized
"""

SYMBOLS = """createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL
createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry getNvOnnxParserVersion
getPluginRegistry initLibNvInferPlugins"""


def derive_image(engine, image, name, files):
    """The image with these programs added."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    container = engine.containers.create(image, ["true"])
    try:
        container.put_archive("/", packed.getvalue())
        container.commit(*name.split(":"), changes="ENV PATH=/stand-ins:/opt/tritonserver/bin:/usr/bin:/bin")
    finally:
        container.remove()
    return name


def empty_libraries(folder, major):
    """Enough of TensorRT's libraries for its bindings to be imported."""
    source = "".join(f"void {name}() {{}}" for name in SYMBOLS.split())
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        command = ["gcc", "-shared", "-x", "c", "-", "-o", folder / f"lib{library}.so.{major}"]
        subprocess.run(command, input=source, text=True, check=True)


def fake_driver(folder: Path, *gpus):
    """An `nvidia-smi` that lists these GPUs, each as "name, driver, compute capability", and NVIDIA's toolkit."""
    folder.mkdir(exist_ok=True)
    listing = "".join(f"echo '{index}, {gpu}'\n" for index, gpu in enumerate(gpus))
    for name in ("nvidia-smi", "nvidia-container-runtime-hook"):
        (folder / name).write_text(f"#!/bin/sh\n{listing}")
        (folder / name).chmod(0o755)
    return folder


def record_in(repository, name="model"):
    return json.loads(onnx.load(repository.path / name / "1" / "model.plan", format="protobuf").doc_string)
