"""What do the chances and the estimates add to `confacq replay --objective confidence`?"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.protocol import parser, publish, table

# Training rows, stream rows and budget.
CASES = {"hapt": (1000, 810_614, 1000), "letter": (100, 4000, 200)}
_COMMAND = "from confacq_stream.cli import main; main()"
_WITHOUT = f"""
from confacq_stream.estimates.assessment import Assessment
for hook in "start on_purchase on_label before_refit after_refit on_step finish".split():
    setattr(Assessment, hook, lambda *_, **__: None)
{_COMMAND}
"""


def seconds(program, files, budget):
    with TemporaryDirectory() as state:
        flags = [files / "log.parquet", "--train", files / "train.parquet", "--state", state]
        flags += ["--objective", "confidence"]
        command = [sys.executable, "-c", program, "replay", *flags, "--budget", str(budget)]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start


def measure(folder, name, repeats):
    train, stream, budget = CASES[name]
    rows = pl.read_parquet(folder / f"{name}.parquet").sample(fraction=1, shuffle=True, seed=0)
    with TemporaryDirectory() as scratch:
        files = Path(scratch)
        rows[:train].write_parquet(files / "train.parquet")
        rows[train : train + stream].write_parquet(files / "log.parquet")
        runs = [
            [seconds(program, files, budget) for program in (_WITHOUT, _COMMAND)]
            for _ in range(repeats)
        ]
    bare, full = map(min, zip(*runs, strict=True))
    case = f"`{name}`, {budget:,} of {stream:,}"
    return [case, f"{bare:.1f} s", f"{full:.1f} s", f"{full / bare - 1:.0%}"]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--repeats", type=int, default=3)
    chosen = arguments.parse_args()
    rows = [measure(chosen.data, name, chosen.repeats) for name in CASES]
    publish("trust-speed", table(["Replay", "Without", "With", "Added"], rows), chosen.write)


if __name__ == "__main__":
    main()
