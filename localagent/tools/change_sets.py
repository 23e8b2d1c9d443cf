"""What the model is told of a call that makes many changes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Self

from localagent.contracts.changes import net_changes
from localagent.contracts.messages import ToolStatus
from localagent.contracts.protocols import Result
from localagent.contracts.text import one_line
from localagent.tools.planning import Member, Outcome, Plan, outcomes
from localagent.tools.targets import Target

BY_CODE = "code"
"""The place of a passage that code read, and the model was not shown."""
_ALIKE, _KINDS, _WIDTH, _FOLDERS, _DECLINED = 5, 6, 400, 12, 30


@dataclass(frozen=True)
class ChangeSet(Result):
    """The result of a call for many files, or of code that names a tool which changes files."""

    intent: Target = field(kw_only=True)
    """Stands for the changes of a call that fails before it has any."""
    plan: Plan | None = field(default=None, compare=False)
    """What code has queued, for the toolbox to make."""
    outcomes: tuple[Outcome, ...] = field(default=(), compare=False)

    def unmade(self, targets: Sequence[Target], reason: str) -> Self:
        """The code failed, so none of its changes is made."""
        all_of = [Outcome(target, Result(reason, "failed")) for target in targets]
        return self._reported(f"{_none_of(len(targets))} {reason}" if targets else reason, all_of, "failed")

    def settled(self, plan: Plan, members: Sequence[Member]) -> Self:
        """`members` are this call's, and other calls may have had more in `plan`."""
        if not (all_of := outcomes(members)):
            return replace(self, plan=None)
        if problem := plan.problem:
            faults = [Outcome(member.target, member.result) for member in plan.faults if member.result]
            partly = any(result.changed for _, result in faults)
            headline = "The changes were stopped halfway." if partly else _none_of(len(all_of))
            report = "\n".join([f"{headline} {problem.content}", *_listed(faults)])
            held = bool(plan.faults) and {*plan.faults}.isdisjoint(members)
            return replace(self._reported(report, all_of, problem.status), held=held)
        done, declined, left = (
            [outcome for outcome in all_of if outcome.result.status in statuses]
            for statuses in (("ok",), ("refused",), ("failed", "malformed"))
        )
        needless = sum(not (result.changed or result.acted) for _, result in done)
        made = f"Changes made: {len(done) - needless:,}." + f" Not needed: {needless:,}." * bool(needless)
        lines = [made, *_listed(done), *_folders(done), *_declined(declined)]
        lines += [f"Not made: {len(left):,}.", *_listed(left)] * bool(left)
        return self._reported("\n".join(lines), all_of, "ok" if done else "refused" if declined else "failed")

    def _reported(self, report: str, all_of: Sequence[Outcome], status: ToolStatus) -> Self:
        parts: tuple[str, ...]
        if self.intent.many:
            parts = (report, self.content) if status == "ok" else (f"Error: {report}",)
        else:
            # What the code printed may claim a change, so a failure is told first.
            output = self.content and f"From the code, which ran before any change:\n{self.content}"
            parts = (self.content, report) if status == "ok" else (f"Error: {report}", output)
        return replace(
            self,
            content="\n".join(filter(None, parts)),
            status=status,
            changed=net_changes(file for outcome in all_of for file in outcome.result.changed),
            plan=None,
            outcomes=tuple(all_of),
        )


def _none_of(count: int) -> str:
    return "The change was not made." if count == 1 else f"None of the {count:,} changes was made."


def _folders(done: Sequence[Outcome]) -> Iterator[str]:
    """Where many files went, which the few that are listed do not show."""
    ends = (result.changed[-1] for _, result in done if result.changed)
    counts = Counter(file.path.rpartition("/")[0] or "." for file in ends if file.kind != "deleted")
    if counts.total() > _ALIKE and len(counts) > 1:
        named = ", ".join(f"{folder}/ {count:,}" for folder, count in counts.most_common(_FOLDERS))
        more = len(counts) - _FOLDERS
        yield f"By folder: {one_line(named, 2 * _WIDTH, '...')}{f', and {more:,} more' * (more > 0)}."


def _declined(declined: Sequence[Outcome]) -> Iterator[str]:
    if declined:
        names = ", ".join(one_line(target.path, 100, "...") for target, _ in declined[:_DECLINED])
        more = len(declined) - _DECLINED
        yield (
            f"The user declined {len(declined):,}, which were not made. Do not try them again: "
            f"{names}{f' and {more:,} more' * (more > 0)}."
        )


def _listed(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """A few of each kind, so that a remark on one file is not lost among hundreds."""
    kinds: defaultdict[str, list[str]] = defaultdict(list)
    for target, result in outcomes:
        line = shape = one_line(result.content.removeprefix("Error: "), _WIDTH, "...")
        path = one_line(target.path, _WIDTH, "...")
        for name in filter(None, (*(file.path for file in result.changed), target.path)):
            shape = shape.replace(name, "")
        kinds[re.sub(r"\d+|s\b", "", shape)].append(line if path in line else f"{path}: {line}")
    for lines in islice(kinds.values(), _KINDS):
        yield from lines[:_ALIKE]
        if len(lines) > _ALIKE:
            yield f"[And {len(lines) - _ALIKE:,} more like that.]"
    if others := [line for lines in islice(kinds.values(), _KINDS, None) for line in lines]:
        yield f"[And {len(others):,} others.]"
