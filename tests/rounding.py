"""A helper to test which different labels the parity check accepts because their scores are nearly tied."""

from contextlib import ExitStack

import numpy as np

from tritonbuild.builder.sources.table import adapter_for
from tritonbuild.parity.axes import find_axes
from tritonbuild.parity.cases import Case
from tritonbuild.parity.comparator import Comparator
from tritonbuild.parity.policy import Policy


def accepted_labels(source, example, answers):
    """For each candidate output in `answers`, return whether the parity check accepts it for the example."""
    with ExitStack() as stack:
        network = adapter_for(source).network(example, stack)
        call = network.examples[0]
        judge = Comparator(Policy(), network.run, network.rounded(find_axes([call], {})))
        case = Case("a call", call, network.run(call))
        (name,) = case.outputs
        return [
            not any(judge.mismatches(case, {name: np.array(candidate, case.outputs[name].dtype)}))
            for candidate in answers
        ]
