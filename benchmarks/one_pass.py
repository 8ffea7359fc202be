"""In one pass, from the class names alone: how right are all the answers, for a share of the calls?

python -m benchmarks.one_pass DATA [--seeds N] [--write]

The labeller gives an LLM's recorded answers, and every answer is judged by the set's true labels.
"""

import numpy as np
import polars as pl

from benchmarks import protocol
from confacq_stream import Acquirer

SETS, SHARES = ("banking77_gpt4", "fomc_gpt4"), (0.1, 0.25)
ROUTERS = {
    "confacq": {},
    '`policy="margin"`': {"policy": "margin"},
    '`policy="random"`': {"policy": "random"},
}


def one_pass(rows, share, seed, **settings):
    """Points of accuracy, and of agreement with the LLM."""
    rows = rows[np.random.default_rng(seed).permutation(len(rows))]
    acquirer = Acquirer(
        embed=["text"],
        classes=sorted(set(rows["label"])),
        labeller=dict(zip(rows["text"], rows["llm"], strict=True)).get,
        budget=round(share * len(rows)),
        horizon=len(rows),
        seed=seed,
        **settings,
    )
    answers = pl.Series([each.label for each in acquirer.classify(rows["text"].to_list())])
    return [100 * answers.eq_missing(rows[name]).mean() for name in ("label", "llm")]


def cell(runs):
    accuracy, agreement = np.transpose(runs)
    error = accuracy.std(ddof=1) / np.sqrt(len(runs))
    return f"{accuracy.mean():.1f} ± {error:.1f} ({agreement.mean():.1f})"


def main():
    parser = protocol.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    sets = [pl.read_parquet(arguments.data / f"{name}.parquet") for name in SETS]
    cases, seeds = [(rows, share) for rows in sets for share in SHARES], range(arguments.seeds)
    lines = [
        (name, *(cell([one_pass(*case, seed, **settings) for seed in seeds]) for case in cases))
        for name, settings in ROUTERS.items()
    ]
    alone = (f"{100 * (rows['llm'] == rows['label']).mean():.1f}" for rows, _ in cases)
    lines.append(("The LLM on every sample", *alone))
    header = "Routing", *(f"`{name}`, {share:.0%}" for name in SETS for share in SHARES)
    protocol.publish("one-pass", protocol.table(header, lines), arguments.write)


if __name__ == "__main__":
    main()
