"""Software TPMs. The tools are always pointed at one of these, never at the machine's own."""

import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

VARIABLE = "TPM2TOOLS_TCTI"


class SoftTpm:
    def __init__(self, folder):
        self.folder, self.tcti = folder, f"swtpm:path={folder}/s"
        self.start()

    def start(self):
        folder = self.folder
        self.process = subprocess.Popen(
            [
                *("swtpm", "socket", "--tpm2", "--tpmstate", f"dir={folder}"),
                *("--server", f"type=unixio,path={folder}/s", "--ctrl", f"type=unixio,path={folder}/s.ctrl"),
                *("--flags", "not-need-init,startup-clear", "--log", f"file={folder}/log,level=2"),
            ]
        )
        while self.process.poll() is None:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(f"{folder}/s.ctrl") == 0:
                    return
            time.sleep(0.01)
        pytest.fail("swtpm did not start.")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def tool(self, name, *arguments):
        command = [f"tpm2_{name}", "--tcti", self.tcti, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def bus(self):
        """Every byte that has passed to or from the TPM."""
        lines = (self.folder / "log").read_text().splitlines()
        return bytes.fromhex("".join(line for line in lines if set(line) <= set("0123456789ABCDEF ")))


@contextmanager
def soft_tpm():
    if sys.platform != "linux" or not (shutil.which("swtpm") and shutil.which("tpm2_create")):
        pytest.skip("needs Linux with the packages swtpm, tpm2-tools and libtss2-tcti-swtpm0")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        tpm = SoftTpm(Path(folder))
        try:
            yield tpm
        finally:
            tpm.stop()
