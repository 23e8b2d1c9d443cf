"""`localagent doctor`: what works on this machine, and the remedy for what does not."""

from typing import Annotated

import typer

from localagent import __version__
from localagent.cli.terminal import JsonFlag, TerminalUser, say, say_json
from localagent.contracts.errors import LocalAgentError


def doctor(
    as_json: JsonFlag = False,
    test_endpoints: Annotated[
        bool,
        typer.Option(
            "--test-endpoints", help="Send each endpoint a fixed prompt that holds nothing of yours."
        ),
    ] = False,
) -> None:
    """Check this machine, and give a remedy for each problem. Exits with 1 if tasks cannot run."""
    from localagent.runtime.doctor.examine import examine
    from localagent.runtime.doctor.findings import can_run_tasks

    findings = []
    for found in examine(test_endpoints=test_endpoints, user=TerminalUser()):
        findings.append(found)
        if not as_json:
            say(f"{found.status:<8} {found.check:<10} {found.summary}")
            if found.remedy:
                say(f"{'':<19} -> {found.remedy}")
    ready = can_run_tasks(findings)
    if as_json:
        say_json({"version": __version__, "ready": ready, "findings": findings})
    if not ready:
        raise LocalAgentError(
            "Tasks cannot run yet. Follow the remedies, then run `localagent doctor` again."
        )
    if not as_json:
        say("Tasks can run.")
