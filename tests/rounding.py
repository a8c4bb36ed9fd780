"""Asking the parity check which labels it excuses as near ties."""

from contextlib import ExitStack

import numpy as np

from tritonbuild.builder.sources.table import adapter_for
from tritonbuild.parity.axes import find_axes
from tritonbuild.parity.cases import Case
from tritonbuild.parity.judge import Judge
from tritonbuild.parity.policy import Policy


def excused_labels(source, example, answers):
    """Whether the comparison accepts each of these answers to the example."""
    with ExitStack() as stack:
        network = adapter_for(source).network(example, stack)
        call = network.examples[0]
        judge = Judge(Policy(), network.run, network.rounded(find_axes([call], {})))
        case = Case("a call", call, network.run(call))
        (name,) = case.outputs
        return [
            not any(judge.mismatches(case, {name: np.array(own, case.outputs[name].dtype)}))
            for own in answers
        ]
