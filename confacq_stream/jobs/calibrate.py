"""What each way of buying gains and costs on one logged batch, and which settings to run with.

The classifier stays frozen while rows are bought, so that times are those of the buying alone. If
the log has labels, a copy is then refitted once, and judged on rows that are held out.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, median, stdev
from time import process_time
from typing import Any, Literal

import numpy as np
import tomli_w

from confacq_stream._arrays import Indices
from confacq_stream._errors import InputError
from confacq_stream._progress import Progress, no_progress
from confacq_stream._threads import using
from confacq_stream.books.settings import Settings
from confacq_stream.formats.tables.output import atomic_path
from confacq_stream.formats.tables.reading import Batch
from confacq_stream.jobs.held_out import (
    HeldOut,
    Outcome,
    figures,
    is_frozen,
    random_budgets,
    split,
    starting_figures,
    true_classes,
)
from confacq_stream.pool.selection import Problem, select
from confacq_stream.pool.settings import CalibrationSettings, SelectSettings
from confacq_stream.records.block import Samples
from confacq_stream.replay.log import paced
from confacq_stream.store.given import Given, start_classifier
from confacq_stream.stream.engine import Engine

TUNED = ("scorer", "delta_b", "verify_share")
_MEASURED = (*TUNED, "budget", "objective", "explore", "grow_eval", "window", "classes")
_FEWEST_ROWS = 20
_HEADING = b"# Written by confacq calibrate. Give it to run or replay with --config.\n"
_WARM_UP_ROWS = 64
_USUAL_TRIALS = 27
_SAME_GAIN = 0.02  # of the best gain: a smaller shortfall is not worth any time
_SAME_COST = 1.25  # the settings as given are kept unless others are this much cheaper


@dataclass
class Trial:
    """One way of buying, and how it did on each split."""

    mode: Literal["stream", "pool"]
    settings: dict[str, Any]
    gains: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    spent: list[int] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)


def calibrate(
    log: Batch,
    given: Given,
    settings: dict[str, Any],
    options: CalibrationSettings,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Sweep one setting at a time round those given."""
    logged, used, notes = len(log), min(len(log), options.most_rows), list(given.notes)
    if logged < _FEWEST_ROWS:
        raise InputError(f"the log has {logged} rows, and calibration needs {_FEWEST_ROWS}")
    seeds = [(settings.get("seed", 0) + seed) % 2**32 for seed in range(options.seeds)]
    parts = {seed: split(log, used, seed) for seed in seeds}
    seen, budget = len(parts[seeds[0]][0]), max(1, settings["budget"] * used // logged)
    if budget > seen:
        raise InputError(
            f"`budget` is {settings['budget']:,}, but with rows held out to judge by, "
            f"this log allows at most {seen * logged // used:,}"
        )
    if used < logged:
        notes.append(f"Used the first {used:,} of {logged:,} rows, with a budget to match.")
    measured = {name: settings[name] for name in _MEASURED if name in settings}
    base = Settings.checked(**measured | {"budget": budget}, horizon=seen, refit_every=0)
    whole = paced(settings, logged)
    classifier = start_classifier(given, whole)
    learns = log.has_labels and not is_frozen(whole, classifier)
    # A cold start has no classifier to measure confidence by, so it too is judged by accuracy.
    by_accuracy = base.objective == "accuracy" or not classifier.ready
    whole_log = Problem(classifier, given.train, given.labels, given.evaluation, log.values)
    splits = [
        _Split(replace(whole_log, pool=log.values[stream]), stream, held, base, seed, learns)
        for seed, (stream, held) in parts.items()
    ]
    if by_accuracy and not (learns and all(part.start.confusion for part in splits)):
        raise InputError(
            "`objective` accuracy and a cold start are calibrated by accuracy, which needs labels "
            "in the log and a model that is refitted (see `refit_every`)"
        )
    bench = _Bench(splits, base, by_accuracy, progress)

    sweeps = _sweeps(bench, base)
    streamed = [trial for trial in bench.trials if trial.mode == "stream"]
    best = recommended(streamed, bench.stream(), bench.merits)
    budgets = sorted({min(seen, max(1, round(budget * times))) for times in (0.25, 0.5, 1, 2)})
    sweeps["budget"] = [
        trial
        for size in budgets
        for trial in (
            bench.pool("sa", budget=size),
            bench.stream(**best.settings | {"budget": size}),
        )
    ]
    exact, verified = bench.stream(scorer="exact"), bench.stream(scorer="verified")
    exact_is_cheaper = median(exact.seconds) < median(verified.seconds)
    if exact_is_cheaper:
        notes.append(
            f"Exact scoring is the cheaper choice here: {median(exact.seconds):.2g} s, against "
            f"{median(verified.seconds):.2g} s with the regressor, which screen workers need."
        )
        if best.settings["scorer"] != "exact":
            notes.append("The recommended settings gain more than it, or cost about as little.")
    if fmean(bench.merits(best)) <= fmean(bench.merits(bench.pool("random"))):
        notes.append("No setting gained more than buying at random: the log may be too small.")
    return {
        "seen": seen,
        "spent": max(best.spent),
        "budget": budget,
        "rejected": len(log.rejected),
        "held_out": used - seen,
        "seeds": options.seeds,
        "judged_by": "accuracy" if by_accuracy else "confidence",
        "before": starting_figures(bench.curves),
        "outcome": bench.figures(best),
        "sweeps": {
            name: [bench.figures(trial) for trial in sweep] for name, sweep in sweeps.items()
        },
        "recommended": {name: best.settings[name] for name in TUNED if name in best.settings},
        "exact_is_cheaper": exact_is_cheaper,
        "notes": [*notes, *dict.fromkeys(note for part in splits for note in part.notes)],
    }


def _sweeps(bench: "_Bench", base: Settings) -> dict[str, list[Trial]]:
    with_regressor = "verified" if base.scorer == "exact" else base.scorer
    return {
        "method": [
            *(bench.pool(method) for method in ("sa", "ba", "knn-sa", "knn-ba", "random")),
            *(bench.stream(scorer=scorer) for scorer in ("exact", "verified", "da")),
        ],
        "k": [bench.pool(method, k=k) for method in ("knn-sa", "knn-ba") for k in (1, 2, 4, 8)],
        "delta_b": [bench.stream(scorer=with_regressor, delta_b=n) for n in (10, 25, 50, 100)],
        "verify_share": [
            bench.stream(scorer="verified", verify_share=share) for share in (0.02, 0.1, 0.25, 0.5)
        ],
    }


def recommended(
    trials: list[Trial], as_given: Trial, merits: Callable[[Trial], list[float]]
) -> Trial:
    """The cheapest trial whose gain cannot be told from the best."""
    best = max(map(merits, trials), key=fmean)

    def is_as_good(trial: Trial) -> bool:
        shortfalls = np.subtract(best, merits(trial)).tolist()
        error = stdev(shortfalls) / len(shortfalls) ** 0.5 if len(shortfalls) > 1 else 0.0
        return bool(fmean(shortfalls) <= max(error, _SAME_GAIN * abs(fmean(best))))

    def cost(trial: Trial) -> float:
        return median(trial.seconds) / (_SAME_COST if trial is as_given else 1)

    return min(filter(is_as_good, trials), key=cost)


class _Split:
    """The log without some rows, drawn by the seed, on which purchases are judged."""

    def __init__(
        self,
        problem: Problem,
        stream: Indices,
        held: HeldOut,
        base: Settings,
        seed: int,
        learns: bool,
    ) -> None:
        self._problem, self._stream_places, self._held = problem, stream, held
        self._base, self._seed, self._learns = base, seed, learns
        self._before = held.confidences(problem.classifier, problem.train)
        self.start = Outcome(held.confusion(problem.classifier))
        self.known = len(problem.train)
        self.notes: list[str] = []

    def at_random(self) -> dict[int, Outcome]:
        order = np.random.default_rng(self._seed).permutation(len(self._problem.pool))
        sizes = random_budgets(self._base.budget, len(order)) if self._learns else []
        return {0: self.start} | {size: self._outcome(order[:size]) for size in sizes}

    def warm_up(self) -> None:
        """Load the kernels, which would otherwise be charged to the first trial that needs them."""
        few = replace(self._problem, pool=self._problem.pool[:_WARM_UP_ROWS])
        self._stream(few, {"scorer": "verified", "budget": 2, "horizon": len(few.pool)})
        self._pool(few, {"method": "knn-sa", "budget": 2})

    def run(self, trial: Trial) -> None:
        buy = self._stream if trial.mode == "stream" else self._pool
        start = process_time()
        with using(1):  # a thread that waits would count as work
            rows = buy(self._problem, trial.settings)
        trial.seconds.append(process_time() - start)
        trial.spent.append(len(rows))
        trial.outcomes.append(self._outcome(rows))
        if (problem := self._problem).classifier.ready:
            after = self._held.confidences(problem.classifier, problem.train, problem.pool[rows])
            trial.gains.append(float((after - self._before).mean()))

    def _outcome(self, rows: Indices) -> Outcome:
        problem = self._problem
        found = true_classes(self._held.rows, self._stream_places[rows], problem.classifier)
        if not self._learns:
            return self.start._replace(found=found)
        problem = replace(problem, classifier=deepcopy(problem.classifier))
        allowed = self._base.classes
        try:
            problem.refit(rows, [c if not allowed or c in allowed else None for c in found])
        except Exception as error:  # The user's model may raise anything.
            self.notes.append(f"A refit failed, so its labels gained no accuracy: {error}")
        return Outcome(self._held.confusion(problem.classifier), found)

    def _stream(self, problem: Problem, changes: Mapping[str, Any]) -> Indices:
        settings = self._base.model_copy(update={**changes, "seed": self._seed})
        train, labels, evaluation = problem.train, problem.train_labels, problem.evaluation
        engine = Engine(settings, problem.classifier, train, labels, evaluation, folds=False)
        bought = engine.offer(Samples(problem.pool, [*map(str, range(len(problem.pool)))]))
        return np.array([row for row, _ in bought], np.int64)

    def _pool(self, problem: Problem, changes: Mapping[str, Any]) -> Indices:
        objective = self._base.objective
        settings = SelectSettings(**changes, objective=objective, seed=self._seed, certify=False)
        return select(problem, settings).rows


class _Bench:
    """Runs each distinct trial once on every split."""

    def __init__(
        self, splits: list[_Split], base: Settings, by_accuracy: bool, progress: Progress
    ) -> None:
        self.trials: list[Trial] = []
        self._splits, self._base, self._progress = splits, base, progress
        self._by_accuracy = by_accuracy
        splits[0].warm_up()
        self.curves = [part.at_random() for part in splits]

    def merits(self, trial: Trial) -> list[float]:
        """On each split, the gain that settings are chosen by."""
        if not self._by_accuracy:
            return trial.gains
        runs: list[float] = self._judged(trial)["accuracy_gain"]["runs"]
        return runs

    def pool(self, method: str, k: int = 1, budget: int | None = None) -> Trial:
        settings = {"method": method, "budget": budget or self._base.budget}
        return self._run(Trial("pool", settings | ({"k": k} if "knn" in method else {})))

    def stream(self, **changes: Any) -> Trial:
        settings = self._base.model_dump(include={*TUNED, "budget"}, exclude_none=True) | changes
        unused = {"exact": ("delta_b", "verify_share"), "da": ("verify_share",), "verified": ()}
        for name in unused[settings["scorer"]]:
            settings.pop(name, None)
        return self._run(Trial("stream", settings))

    def figures(self, trial: Trial) -> dict[str, Any]:
        best = fmean(self.merits(self.pool("sa", budget=trial.settings["budget"])))
        return {
            "mode": trial.mode,
            "settings": trial.settings,
            "gain": fmean(trial.gains) if trial.gains else None,
            "gain_sd": stdev(trial.gains) if len(trial.gains) > 1 else None,
            "share": fmean(self.merits(trial)) / best if best > 0 else None,
            "seconds": median(trial.seconds),
            "spent": fmean(trial.spent),
            **self._judged(trial),
        }

    def _judged(self, trial: Trial) -> dict[str, Any]:
        return figures(trial.outcomes, self.curves, self._splits[0].known)

    def _run(self, wanted: Trial) -> Trial:
        for trial in self.trials:
            if (trial.mode, trial.settings) == (wanted.mode, wanted.settings):
                return trial
        self._progress(len(self.trials), max(_USUAL_TRIALS, len(self.trials) + 1), "Calibrating")
        for part in self._splits:
            part.run(wanted)
        self.trials.append(wanted)
        return wanted


def refuse_to_replace(path: Path) -> None:
    """For a path that the user did not name: only an earlier calibration may be overwritten."""
    if path.is_file() and not path.read_bytes().startswith(_HEADING):
        raise InputError(f"{path} exists and calibrate did not write it: name a file with `out`")


def write_config(
    path: Path, version: int, given: Mapping[str, Any], recommended: Mapping[str, Any]
) -> None:
    """The settings that were calibrated under, with the recommended ones in place of theirs."""
    settings = {name: value for name, value in given.items() if name not in TUNED} | {**recommended}
    flags = {name.replace("_", "-"): value for name, value in settings.items()}
    with atomic_path(path) as draft:
        draft.write_bytes(_HEADING + tomli_w.dumps({"version": version, **flags}).encode())
