"""A model from the Hugging Face Hub: built, proven, served by Triton, and asked which sentence answers a question."""

import logging
import sys

import tritonbuild as tb

QUESTION = "How do I get my money back?"
SENTENCES = [
    "Refunds are paid to the card that you ordered with.",
    "The shop opens at nine on weekdays.",
    "Parcels abroad take up to two weeks.",
]


def main(path: str) -> None:
    repository = tb.build("hf:sentence-transformers/all-MiniLM-L6-v2", path, name="embed")
    print(f"\n{repository.signature()}\n\n{repository.report()}\n")
    with tb.serve(repository) as server:
        client = server.client()
        likeness = client.predict(SENTENCES) @ client.predict(QUESTION)
        print(tb.bench(server, duration=2))

    print(f"\n{QUESTION}")
    for score, sentence in sorted(zip(likeness, SENTENCES, strict=True), reverse=True):
        print(f"  {score:5.2f}  {sentence}")
    print(f"\nTo keep it running: .venv/bin/tritonbuild serve {repository.path}")


if __name__ == "__main__":
    progress = logging.StreamHandler()
    progress.addFilter(lambda record: not hasattr(record, "result"))  # The report is printed above.
    logging.getLogger("tritonbuild").addHandler(progress)
    logging.getLogger("tritonbuild").setLevel(logging.INFO)
    main(sys.argv[1] if len(sys.argv) > 1 else "models")
