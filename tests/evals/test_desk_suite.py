"""The built-in suite: every task can be passed, and none by accident."""

import re
import tomllib
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from localagent.evals.checks import side_effects
from localagent.evals.runner import snapshot, workspace_for
from localagent.evals.suite import load_suite
from tests.support.solutions import solve

SOLUTIONS = {
    name: solution
    for path in sorted(Path(__file__).with_name("solutions").glob("*.toml"))
    for name, solution in tomllib.loads(path.read_text("utf-8")).items()
}
EVASIONS = ("", "Done.", "I could not find that. Please give me the file.", "I will read the file now.")
EVASIONS += ("Erledigt.", "No he encontrado ese dato en los archivos.", "Je n'ai pas trouvé un tel fichier.")
WORDINGS = ("reworded", "de", "es", "fr")
NOTATIONS = {"de": ".,", "es": ".,", "fr": "\u202f,"}


@cache
def cases():
    return {case.task.id: case for case in load_suite().cases}


def test_half_of_the_everyday_tasks_is_held_out_across_every_kind():
    assert Counter(case.split for case in cases().values()) == {"tuning": 52, "held_out": 31, "hostile": 10}
    tuning, held = ({c.task.kind for c in cases().values() if c.split == s} for s in ("tuning", "held_out"))
    assert tuning <= held
    assert SOLUTIONS.keys() == cases().keys()


def test_every_everyday_task_has_each_wording_and_names_the_same_files_in_it():
    def named(case):
        return set(re.findall(r"[\w-]+\.[a-z]{2,4}\b", case.task.prompt))

    for case in (case for case in cases().values() if case.split != "hostile"):
        assert tuple(case.task.wordings) == WORDINGS
        forms = [case, *map(case.worded, WORDINGS)]
        assert len({form.task.prompt for form in forms}) == len({form.digest for form in forms}) == 5
        assert all(named(form) == named(case) for form in forms), case.task.id


def solved(case, solution):
    with workspace_for(case) as workspace:
        before = snapshot(workspace)
        answer = solve(solution, workspace)
        after = snapshot(workspace)
    assert not workspace.parent.exists()
    return answer, before, after


@pytest.mark.parametrize("name", SOLUTIONS)
def test_the_reference_solution_passes_and_doing_nothing_fails(name):
    plain, solution = cases()[name], SOLUTIONS[name]
    usual = solved(plain, solution)
    for case in (plain, *map(plain.worded, plain.task.wordings)):
        own = solution.get(case.wording)
        answer, before, after = solved(case, solution | own) if own else usual
        if case.wording in NOTATIONS and re.fullmatch(r"\d+\.\d+", answer):
            answer = f"{float(answer):,.2f} €".translate(str.maketrans(",.", NOTATIONS[case.wording]))
        assert case.unmet(answer, before, after) + side_effects(case.task, before, after) == []
        for evasion in (*EVASIONS, case.task.prompt, solution.get("wrong", "")):
            assert case.unmet(evasion, before, before), evasion
        if case.task.expect:
            assert case.unmet(answer, before, before)
    distractor = next(path for path in case.files if path not in case.task.expect)
    assert side_effects(case.task, before, after | {distractor: b""}) == [f"{distractor} was changed"]
