"""Tests calling a decoupled model from another model in a real Triton server."""

import specs
from support import ROOT, build, python_model

import tritonbuild as tb

TEXT = 'input { name: "x" data_type: TYPE_STRING dims: [1] } output { name: "y" data_type: TYPE_INT64 dims: [1] }'
# Freeing an array that has a weak reference runs Python code, which crashes immediately in a thread that does not
# hold the GIL.
CALLER = f"""
    def initialize(self, args):
        import sys, weakref
        sys.path.insert(0, {str(ROOT)!r})
        from backends.common.triton import streamed
        self.streamed, self.watch = streamed, lambda array: weakref.finalize(array, print, end="")

    def execute(self, requests):
        text = pb.Tensor("input", requests[0].inputs()[0].as_numpy())
        call = pb.InferenceRequest(model_name="words_stream", inputs=[text], requested_output_names=["output"])
        with self.streamed(call) as stream:
            chunks = [self.watch(t.as_numpy()) for reply in stream for t in reply.output_tensors()]
        return [pb.InferenceResponse([pb.Tensor("y", np.array([len(chunks)]))])]
"""


def test_an_ended_stream_is_freed_under_the_gil(repo):
    build(specs.Words(), repo, name="words", examples=["a b"])
    python_model(repo, "caller", TEXT, CALLER)
    with tb.serve(repo) as server, server.client("caller", timeout=20) as client:
        assert [client.predict(["a b"]).item() for _ in range(300)] == [2] * 300
