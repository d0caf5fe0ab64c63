"""How long the command takes, start to finish: `python -m benchmarks.generation`."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

COMMANDS = {
    "--help": 5,
    "--k1 5 --k2 5": 5,
    "--k1 2 --k2 2": 3,
    "--k1 3 --k2 3": 3,
    "--k1 4 --k2 3": 1,
    "--k1 4 --k2 4": 1,
    "--k1 5 --k2 4": 1,
    "--k1 1 --k2 8 --ops 'a->abcdefgh'": 1,
}


def run(arguments: str, checkout: Path | None = None) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    command = [sys.executable, "-m", "permeq_codegen", *shlex.split(arguments)]
    start = time.perf_counter()
    child = subprocess.Popen(
        command, cwd=checkout, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 2):  # 5->5 is refused
        raise SystemExit(f"permeq-gen {arguments} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 1e6


if __name__ == "__main__":
    print("| permeq-gen | seconds | MB |\n|---|---:|---:|")
    for arguments, repeats in COMMANDS.items():
        seconds, megabytes = min(run(arguments) for _ in range(repeats))
        print(f"| `{arguments}` | {seconds:.2f} | {megabytes:.0f} |", flush=True)
