"""Runs a whole `localagent tool` process, and watches its time and memory."""

import json
import subprocess
import sys
import time
from contextlib import suppress

import psutil


def timed_tool(name, arguments, workspace, *options):
    """Its output, its peak in MB with its children, and its seconds."""
    call = ["tool", name, json.dumps(arguments), "--workspace", workspace, *options]
    command = [sys.executable, "-m", "localagent", *call]
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8") as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
            time.sleep(0.03)
        return process.stdout.read(), peak / 1e6, time.perf_counter() - start
