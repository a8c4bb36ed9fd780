"""The command line of `scripts/mutation-score`."""

import argparse
import os
import re
import sys
import tempfile
from functools import partial
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(
        prog="scripts/mutation-score",
        description="Seed faults in the exports of sound models, and count how many the build refuses. "
        "Exits with 1 if that is under 99%, if a sound model is refused, or if a build crashes.",
    )
    parser.add_argument("faults", nargs="?", type=int, default=1000, help="how many faults (default: 1000)")
    parser.add_argument(
        "seed", nargs="?", type=int, default=0, help="seed of the data and faults (default: 0)"
    )
    parser.add_argument("--match", default="", help="only models whose name matches, such as 'onnx/|tied'")
    parser.add_argument("--jobs", type=int, default=2, help="how many processes build (default: 2)")
    arguments = parser.parse_args()
    if arguments.faults < 0 or arguments.jobs < 1:
        parser.error("faults must be at least 0, and --jobs at least 1")

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from mutation_score import report, runner  # They load the frameworks, which --help should not wait for.

    names = [name for name in runner.SUBJECTS if re.search(arguments.match, name)]
    if not names:
        parser.error(f"no model matches '{arguments.match}'. The models are: {', '.join(runner.SUBJECTS)}")
    runner.silence()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITONBUILD_KEY_FILE"] = str(Path(folder, "signing.key"))  # Never the user's own key.
        progress = partial(print, file=sys.stderr, flush=True)
        results = runner.measure(names, arguments.faults, arguments.seed, arguments.jobs, progress)
    print(report.render(results, arguments.faults))
    return 0 if report.meets_goal(results, arguments.faults) else 1


if __name__ == "__main__":
    sys.exit(main())
