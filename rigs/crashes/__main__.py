"""Interrupts localagent and checks what it leaves: `python -m rigs.crashes --kills 500 --seed 1`."""

import argparse
import json
import signal
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from rigs.crashes import mounts, processes

NO_MOUNTS = 77
_COLUMNS = {
    "hit": "Rounds",
    "by_time": "By time",
    "errors": "Errors",
    "unfinished": "Unfinished",
    "staged": "Left staging files",
    "spare_key": "Left a spare key",
    "fault": "Faults",
}


def main(more_operations=dict):
    options = _options()
    processes.start_again_with_steps()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if options.full or options.read_only:
        try:
            mounts.enter_namespace()
        except OSError as error:
            print(f"Full and read-only disks need a mount namespace: {error}", file=sys.stderr)
            return NO_MOUNTS
    # Only now, since a process with threads cannot enter a user namespace.
    from rigs.crashes import jobs, office, records, repair, sign_in
    from rigs.crashes.campaign import Campaign
    from rigs.crashes.operations import operations, set_the_scene
    from rigs.crashes.scene import Scene

    with (
        tempfile.TemporaryDirectory(prefix="crash-") as folder,
        closing(Scene(Path(folder).resolve())) as scene,
    ):
        parts = {
            records: records.operations(scene),
            **{part: part.operations() for part in (jobs, office, repair, sign_in)},
        }
        known = operations(scene) | {name: each for part in parts.values() for name, each in part.items()}
        known |= more_operations()
        if unknown := set(options.only) - set(known):
            print(
                f"There is no operation {unknown.pop()!r}. Choose from: {', '.join(known)}.", file=sys.stderr
            )
            return 2
        processes.prepare_to_fork()
        set_the_scene(scene)
        for part, names in parts.items():
            if names.keys() & (options.only or known):
                part.stock(scene)
        campaign = Campaign(scene, known, options.seed, options.only)
        campaign.kill(options.kills)
        campaign.fill(options.full)
        campaign.protect(options.read_only)
        campaign.double(options.pairs)
        if options.rest:
            campaign.run_the_rest()
    if options.json:
        print(json.dumps({"counts": campaign.counts, "faults": campaign.faults, "errors": campaign.errors}))
    else:
        for kind, rows in campaign.counts.items():
            _print_table(kind, rows)
    return int(bool(campaign.faults))


def _options():
    parser = argparse.ArgumentParser(prog="python -m rigs.crashes", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=0, help="how many kills must meet a live operation")
    parser.add_argument("--full", type=int, default=0, help="rounds with a disk that fills")
    parser.add_argument("--read-only", type=int, default=0, help="rounds with a folder that turns read-only")
    parser.add_argument("--pairs", type=int, default=0, help="rounds with two instances")
    parser.add_argument("--rest", action="store_true", help="check one unharmed run of each other operation")
    parser.add_argument("--only", action="append", default=[], metavar="OPERATION")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not (options.kills or options.full or options.read_only or options.pairs or options.rest):
        parser.error("give a number of rounds, such as --kills 500")
    return options


def _print_table(kind, rows):
    total = sum(rows.values(), Counter())
    print(f"\n| {kind.capitalize()} | {' | '.join(_COLUMNS.values())} |\n|{'---|' * (len(_COLUMNS) + 1)}")
    for name, counts in (*rows.items(), ("all", total)):
        print(f"| {name} | {' | '.join(str(counts[column]) for column in _COLUMNS)} |")
    print(f"\n{total['missed']} more came too late, and were drawn again.")


if __name__ == "__main__":
    sys.exit(main())
