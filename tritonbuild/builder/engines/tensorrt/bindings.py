"""A program that builds a plan with the `tensorrt` package. Without arguments it prints that package's version.

It runs in a separate process, so that TensorRT's CUDA libraries cannot conflict with those of a framework.
"""

import json
import sys
from pathlib import Path
from typing import Any

import tensorrt as trt


def build(onnx: str, plan: str, timings: str, shapes: dict[str, list[list[int]]]) -> None:
    """Build the file `plan` from the file `onnx`.

    `shapes` contains the min, opt and max shape of each dynamic input. The timing cache in the file `timings` is
    read if it exists, and written afterwards.
    """
    log = trt.Logger(trt.Logger.Severity.WARNING)
    trt.init_libnvinfer_plugins(log, "")
    builder = trt.Builder(log)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, log)
    if not parser.parse_from_file(onnx):
        sys.exit("\n".join(str(parser.get_error(index)) for index in range(parser.num_errors)))
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    if shapes:
        profile = builder.create_optimization_profile()
        for name, (low, usual, high) in shapes.items():
            profile.set_shape(name, trt.Dims(low), trt.Dims(usual), trt.Dims(high))
        config.add_optimization_profile(profile)
    cache = config.create_timing_cache(Path(timings).read_bytes() if Path(timings).exists() else b"")
    if cache is None or not config.set_timing_cache(cache, False):  # Corrupt, or from another CUDA version.
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)
    engine: Any = builder.build_serialized_network(network, config)
    if engine is None:
        sys.exit("TensorRT could not build an engine from the ONNX graph.")
    Path(plan).write_bytes(engine)
    serialized: Any = cache.serialize()
    Path(timings).write_bytes(serialized)


if __name__ == "__main__":
    if sys.argv[1:]:
        build(**json.loads(sys.argv[1]))
    else:
        print(trt.__version__)
