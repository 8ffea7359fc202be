"""Timing whole commands, of this checkout and of earlier commits in turn. Needs Linux."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
# These would slow one side or the other.
UNSET = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "PYTHONDONTWRITEBYTECODE",
)
# The command itself, with its peak memory told at exit.
MEASURED_COMMAND = """
import atexit, sys
from confacq_stream.cli import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""


class Timing(NamedTuple):
    seconds: float
    engine_seconds: float = 0.0  # by the command's own clock, without imports and the first fit
    megabytes: float = 0.0


def checkout(commit, folder):
    """The package as it was at a commit of this repository."""
    command = ["git", "archive", "--end-of-options", commit, "confacq_stream"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    place = Path(tempfile.mkdtemp(dir=folder))
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(place, filter="data")
    return place


def result_and_timing(arguments, folder, package=ROOT, prelude=""):
    command = [sys.executable, "-c", prelude + MEASURED_COMMAND, *arguments.split(), "--json"]
    settings = {name: value for name, value in os.environ.items() if name not in UNSET}
    settings["PYTHONPATH"] = str(package)
    began = time.perf_counter()
    ended = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if ended.returncode:
        raise SystemExit(ended.stderr)
    peak = int(ended.stderr.partition("VmHWM:")[2].split()[0]) / 1024
    result = json.loads(ended.stdout)
    return result, Timing(seconds, result.get("seconds") or 0.0, peak)


def timed(arguments, folder, package=ROOT, prelude=""):
    return result_and_timing(arguments, folder, package, prelude)[1]


def side_by_side(work, packages, repeats):
    """The median `Timing` of `work(package)` for each. Of three or more, a first run that compiles
    is never the median. The packages take turns, so that a slow minute costs them alike.
    """
    turns = [[work(package) for package in packages] for _ in range(repeats)]
    return [Timing(*map(median, zip(*runs, strict=True))) for runs in zip(*turns, strict=True)]
