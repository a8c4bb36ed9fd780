"""Builds an embedding model from the Hugging Face Hub, serves it with Triton, and uses it for a small search."""

import json
import logging
import os
import shlex
import sys

import tritonbuild as tb

QUESTION = "How do I get my money back?"
SENTENCES = [
    "Refunds are paid to the card that you ordered with.",
    "The shop opens at nine on weekdays.",
    "Parcels abroad take up to two weeks.",
]


def main(path: str) -> None:
    print("[1/3] Building all-MiniLM-L6-v2 and checking its outputs", flush=True)
    repository = tb.build("hf:sentence-transformers/all-MiniLM-L6-v2", path, name="embed")
    print(f"\n{repository.signature()}\n\n{repository.report()}\n")

    print("[2/3] Serving it with Triton and measuring its speed", flush=True)
    with tb.serve(repository) as server:
        print(f"\n{tb.bench(server, duration=2)}\n")

        print("[3/3] Ranking three sentences by their similarity to a question")
        client = server.client()
        similarities = client.predict(SENTENCES) @ client.predict(QUESTION)

    print(f"\n{QUESTION}")
    for similarity, sentence in sorted(zip(similarities, SENTENCES, strict=True), reverse=True):
        print(f"  {similarity:5.2f}  {sentence}")
    print("\nDone. To call the model with curl, start a server:")
    print(f"  .venv/bin/tritonbuild serve {shlex.quote(str(repository.path))} --gateway --gateway-port 8080")
    print("Then run this in another terminal:")
    print(
        f"  curl -sS http://127.0.0.1:8080/predict/embed -d {shlex.quote(json.dumps({'inputs': QUESTION}))}"
    )


def show_progress() -> None:
    """Print tritonbuild's own progress messages, and hide the Hub's download bars and warnings."""
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("      %(message)s"))
    handler.addFilter(lambda record: not hasattr(record, "result"))  # `main` prints the results.
    logging.getLogger("tritonbuild").addHandler(handler)
    logging.getLogger("tritonbuild").setLevel(logging.INFO)


if __name__ == "__main__":
    show_progress()
    main(sys.argv[1] if len(sys.argv) > 1 else "models")
