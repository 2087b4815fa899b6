"""What both sides of the benchmark are given, and how their memory is measured."""

import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

TOOLKIT = os.environ["TOOLKIT"]
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PROMPT = "Text: {}\nAnswer:\n"


def peak_rss_mib(process: int | str = "self") -> float:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0) / 1024


def peak_of(command: Sequence[object]) -> float:
    """Runs a command, and gives its own peak in MiB: `ru_maxrss` would count this process's too."""
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL) as process:
        peak = 0.0
        while process.poll() is None:
            peak = max(peak, peak_rss_mib(process.pid))
            time.sleep(0.02)
    assert process.returncode == 0, command
    return peak
