"""Tests how models read and end streams, in a real Triton server."""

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
# Returns the number of messages that had been sent when `end_stream` returned, and the number in the end.
ENDER = f"""
    def execute(self, requests):
        import sys, threading, types
        sys.path.insert(0, {str(ROOT)!r})
        from backends.common.triton import end_stream
        sent, is_cancelled = threading.Event(), requests[0].inputs()[0].as_numpy()[0] == b"canceled"
        sender = types.SimpleNamespace(is_cancelled=lambda: is_cancelled, send=lambda last, flags: sent.set())
        end_stream(sender, None)
        return [pb.InferenceResponse([pb.Tensor("y", np.array([sent.is_set(), sent.wait(20)], np.int64))])]
"""


def test_only_a_canceled_stream_is_ended_late(repo):
    # A stress test would show the crash that this prevents, but it would sometimes hit Triton's own deadlock.
    python_model(repo, "ender", TEXT.replace("INT64 dims: [1]", "INT64 dims: [2]"), ENDER)
    with tb.serve(repo) as server, server.client("ender") as client:
        assert client.predict(["finished"]).tolist() == [1, 1]
        assert client.predict(["canceled"]).tolist() == [0, 1]


def test_an_ended_stream_is_freed_under_the_gil(repo):
    build(specs.Words(), repo, name="words", examples=["a b"])
    python_model(repo, "caller", TEXT, CALLER)
    with tb.serve(repo) as server, server.client("caller", timeout=20) as client:
        assert [client.predict(["a b"]).item() for _ in range(300)] == [2] * 300
