"""Formats the results, and decides whether they meet the goal."""

import textwrap

from mutation_score.builds import BUILT, CRASHED, REJECTED
from mutation_score.changes import KINDS

GOAL_PERCENT = 99


def meets_goal(results, count):
    outcomes = [verdict.outcome for _, verdict in results.faults]
    return (
        all(verdict.outcome == BUILT for verdict in results.sound.values())
        and len(outcomes) == count
        and CRASHED not in outcomes
        and 100 * outcomes.count(REJECTED) >= GOAL_PERCENT * count
    )


def render(results, count):
    frameworks = dict.fromkeys(name.split("/")[0] for name in results.sound)
    lines = _table(results, "Kind of fault", KINDS, lambda fault: fault.kind)
    lines += _table(results, "Framework", frameworks, lambda fault: fault.model.split("/")[0])
    for fault, verdict in results.faults:
        where = f"{fault.model}, {fault.kind}: {fault.change} ({fault.effect})"
        if verdict.outcome == BUILT:
            lines.append(f"Survived: {where}")
        elif verdict.outcome == CRASHED:
            lines += [f"Crashed: {where}", textwrap.indent(verdict.message, "    ")]
    for name, verdict in results.sound.items():
        if verdict.outcome != BUILT:
            lines += [f"Correct model {verdict.outcome}: {name}", textwrap.indent(verdict.message, "    ")]
    if len(results.faults) < count:
        lines.append(
            f"These models have only {len(results.faults)} usable faults, but {count} were requested."
        )
    built = sum(verdict.outcome == BUILT for verdict in results.sound.values())
    rejected, total, share = _figures([verdict for _, verdict in results.faults])
    lines.append(
        f"Built {built} of {len(results.sound)} correct models. Rejected {rejected} of {total} faults ({share})."
    )
    return "\n".join(lines)


def _table(results, title, groups, group_of):
    lines = [f"{title:<16} {'Rejected':>8} {'Faults':>7} {'Share':>7}"]
    for group in groups:
        rejected, total, share = _figures([v for fault, v in results.faults if group_of(fault) == group])
        lines.append(f"{group:<16} {rejected:>8} {total:>7} {share:>7}")
    return [*lines, ""]


def _figures(verdicts):
    rejected = sum(verdict.outcome == REJECTED for verdict in verdicts)
    return rejected, len(verdicts), f"{rejected / len(verdicts):.1%}" if verdicts else "-"
