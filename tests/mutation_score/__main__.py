"""The command-line interface of `scripts/mutation-score`."""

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
        description="Inject faults into the exports of correct models, and count how many the build rejects. "
        "The exit status is 1 if under 99% are rejected, if a correct model is rejected, or if a build crashes.",
    )
    parser.add_argument("faults", nargs="?", type=int, default=1000, help="number of faults (default: 1000)")
    parser.add_argument(
        "seed", nargs="?", type=int, default=0, help="random seed for the data and faults (default: 0)"
    )
    parser.add_argument(
        "--match",
        default="",
        help="use only models whose name matches this regular expression, such as 'onnx/|tied'",
    )
    parser.add_argument("--jobs", type=int, default=2, help="number of build processes (default: 2)")
    arguments = parser.parse_args()
    if arguments.faults < 0 or arguments.jobs < 1:
        parser.error("faults must be at least 0, and --jobs must be at least 1")

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # These modules import the frameworks, which is too slow to do for --help.
    from mutation_score import report, runner

    names = [name for name in runner.SUBJECTS if re.search(arguments.match, name)]
    if not names:
        parser.error(f"no model matches '{arguments.match}'. The models are: {', '.join(runner.SUBJECTS)}")
    runner.silence()
    with tempfile.TemporaryDirectory() as folder:
        # Use a temporary signing key instead of the user's key.
        os.environ["TRITONBUILD_KEY_FILE"] = str(Path(folder, "signing.key"))
        progress = partial(print, file=sys.stderr, flush=True)
        results = runner.measure(names, arguments.faults, arguments.seed, arguments.jobs, progress)
    print(report.render(results, arguments.faults))
    return 0 if report.meets_goal(results, arguments.faults) else 1


if __name__ == "__main__":
    sys.exit(main())
