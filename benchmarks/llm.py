"""What a pool's labels are worth when an LLM is paid for only some, with its recorded answers."""

import json
import multiprocessing
import os
import random
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.protocol import parser, publish, table
from confacq_stream.cli import main as command_line
from confacq_stream.labellers.llm import IN_FLIGHT
from confacq_stream.pool import promise
from confacq_stream.store.ledger.view import LedgerView
from tests.cli.invoke import confacq
from tests.mock_llm import MockLlm

SETS, SHARES = ("banking77_gpt4", "fomc_gpt4"), (0.1, 0.25)
WAYS = {
    "`select --llm`": (),
    "margin routing": ("--policy", "margin"),
    "random routing": ("--method", "random", "--objective", "accuracy", "--refit-every", 10**6),
}
ACCEPT, DRAWS, KILLS = 0.9, 100, 50


class Pool:
    """A data set as a user would have it: the texts, and the names of the classes."""

    def __init__(self, data, name, work):
        self.name, self.frame = name, pl.read_parquet(data / f"{name}.parquet")
        self.answers = dict(
            zip(self.frame["text"].str.strip_chars(), self.frame["llm"], strict=True)
        )
        texts, classes = work / f"{name}.csv", work / f"{name}.txt"
        self.frame.select("text").write_csv(texts)
        classes.write_text("\n".join(sorted(set(self.frame["label"]))))
        self.command = ["select", texts, "--embed", "text", "--classes", classes, "--threads", 1]

    def run(self, *flags):
        """The predictions beside the recorded labels, and the summary."""
        with TemporaryDirectory() as work, MockLlm(lambda text: self.answers[text.strip()]) as llm:
            outputs = ("--state", Path(work, "state"), "--predictions", Path(work, "out.csv"))
            summary = confacq(*self.command, *llm.flags, *outputs, *flags, "--json").json
            out = pl.read_csv(outputs[-1]).with_columns(
                right=pl.col("label") == self.frame["label"],
                agrees=pl.col("label") == self.frame["llm"],
            )
        assert len(llm.answered) == summary["llm"]["calls"]
        print(self.name, *flags, out["agrees"].mean(), json.dumps(summary), flush=True)
        return out, summary


def routing(pools, seeds, write):
    """Gives each set's predictions from a tenth of the calls, for `promises`."""
    rows, inside, tenths = {way: [way] for way in WAYS}, [], {}
    for pool in pools:
        for share in SHARES:
            for way, flags in WAYS.items():
                budget = round(share * len(pool.frame))
                runs = [pool.run("--budget", budget, "--seed", s, *flags) for s in range(seeds)]
                right, agrees = (
                    np.mean([o[c].mean() for o, _ in runs]) for c in ("right", "agrees")
                )
                rows[way].append(f"{100 * right:.1f} ({100 * agrees:.1f})")
                tenths.setdefault(pool.name, runs[0][0])
                for out, summary in runs:
                    said = summary["agreement"]
                    inside.append(said["low"] <= out["agrees"].mean() <= said["high"])
    alone = [(pool.frame["llm"] == pool.frame["label"]).mean() for pool in pools for _ in SHARES]
    lines = [*rows.values(), ["the LLM on every row", *(f"{100 * each:.1f}" for each in alone)]]
    header = ["", *(f"`{pool.name}`, {share:.0%}" for pool in pools for share in SHARES)]
    said = (
        f"Runs for each figure: {seeds}. The summary's 95% interval held the agreement in "
        f"{sum(inside)} of the {len(inside)} runs."
    )
    publish("llm-pool", f"{table(header, lines)}\n\n{said}", write)
    return tenths


def redrawn(out):
    """The calls and the agreement if the model behind these predictions is put to the test."""
    rest = out.filter(source="model").sort("probability_correct", descending=True)
    wrong, allowed = ~rest["agrees"].to_numpy(), int((1 - ACCEPT) * len(out))
    plan = promise.cheapest_plan(rest["probability_correct"].to_numpy(), allowed)
    for seed in range(DRAWS):
        asked = np.random.default_rng(seed).permutation(len(rest)) < plan.draw
        asked[promise.to_send(asked, wrong, allowed)] = True
        yield len(out) - (~asked).sum(), 1 - (wrong & ~asked).sum() / len(out)


def promises(pools, tenths, runs, write):
    rows = []
    for pool in pools:
        flags = ("--accept", ACCEPT, "--budget", len(pool.frame))
        whole = [pool.run(*flags, "--seed", seed) for seed in range(runs)]
        assert all(summary["accept"]["kept"] for _, summary in whole)
        found = {"whole command": [(s["spent"], out["agrees"].mean()) for out, s in whole]}
        found["test alone"] = list(redrawn(tenths[pool.name]))
        for kind, figures in found.items():
            calls, agrees = np.array(figures).T
            kept = f"{(agrees >= ACCEPT).sum()} of {len(agrees)}"
            cost = f"{calls.mean():,.0f} ({calls.mean() / len(pool.frame):.0%})"
            spread = f"{calls.min():,.0f} to {calls.max():,.0f}"
            rows.append([f"`{pool.name}`", kind, kept, f"{agrees.mean():.1%}", cost, spread])
    header = ["Data", "Repeated", "Promise kept", "Mean agreement", "Mean calls", "Calls"]
    publish("llm-accept", table(header, rows), write)


def quietly(arguments):
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    command_line(list(map(str, arguments)))


def kills(pool, work, write):
    """Each comes up to 50 ms after some more calls, so it may fall in a call, a commit or a fit."""
    processes, draws = multiprocessing.get_context("forkserver"), random.Random(0)
    processes.set_forkserver_preload(["confacq_stream.jobs.select_labelled", "openai", "__main__"])
    state, budget, stored, paid_again, lost = work / "state", 1100, set(), 0, []

    def answer(text):
        nonlocal paid_again
        paid_again += text in stored
        time.sleep(0.02 + 0.06 * random.random())
        return pool.answers[text.strip()]

    with MockLlm(answer) as llm:
        flags = ["--embedder", "hashing", "--model", "logistic", "--budget", budget, *llm.flags]
        flags += ["--state", state, "--resume", "--predictions", work / "out.csv"]
        for _ in range(KILLS):
            before, until = len(llm.calls) - len(stored), len(llm.calls) + draws.randint(1, 30)
            (process := processes.Process(target=quietly, args=[pool.command + flags])).start()
            while len(llm.calls) < until:
                assert process.is_alive()
                time.sleep(0.01)
            time.sleep(draws.uniform(0, 0.05))
            process.kill()
            process.join()
            time.sleep(0.1)  # for the calls that were on their way
            with LedgerView.open(state) as ledger:
                sources = ledger.sources()
                stored = {sources[each.purchase].payload["text"] for each in ledger.answers()}
            lost.append(len(llm.calls) - len(stored) - before)
        summary = confacq(*pool.command, *flags, "--json").json
    figures = {
        "Kills": KILLS,
        "Stored answers that were paid for again": paid_again,
        f"Calls repeated after a kill, with {IN_FLIGHT} in flight": (
            f"{np.mean(lost):.1f} on average, and at most {max(lost)}"
        ),
        "Labels at the end": f"{summary['labelled']:,} of a budget of {budget:,}",
    }
    publish("llm-kills", table(["", ""], figures.items()), write)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--part", choices=["labels", "kills"], help="by default, both")
    arguments.add_argument("--seeds", type=int, default=1)
    arguments.add_argument("--promises", type=int, default=2, help="whole runs of --accept")
    chosen = arguments.parse_args()
    with TemporaryDirectory() as work:
        pools = [Pool(chosen.data, name, Path(work)) for name in SETS]
        if chosen.part != "kills":
            tenths = routing(pools, chosen.seeds, chosen.write)
            promises(pools, tenths, chosen.promises, chosen.write)
        if chosen.part != "labels":
            kills(pools[-1], Path(work), chosen.write)


if __name__ == "__main__":
    main()
