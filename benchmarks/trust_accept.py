"""Does `score --accept` keep its promise, and how much does it accept beside MAPIE?"""

import warnings
from itertools import product

import numpy as np
from mapie.risk_control import BinaryClassificationController

from benchmarks import trust_protocol as trust
from benchmarks.protocol import parser, publish, table
from benchmarks.trust_protocol import MODELS, SETS
from confacq_stream.estimates.accept import RISK, certify

TARGET, LABELS = 0.95, 500


def by_mapie(tops, drawn, right, **options):
    """Its control of precision, where a positive is a prediction that is right."""
    controller = BinaryClassificationController(
        lambda rows: np.column_stack([1 - tops[rows], tops[rows]]),
        "precision",
        TARGET,
        1 - RISK,
        **options,
    )
    with warnings.catch_warnings(action="ignore"):  # that no threshold passed
        cutoff = controller.calibrate(drawn, right[drawn].astype(int)).best_predict_param
    return tops >= (np.inf if cutoff is None else cutoff)


def trials(folder, name, model, draws):
    """For each way and draw: the share accepted, and whether the promise broke.

    Labelled rows are drawn with replacement, so the rows that are scored are the population.
    """
    split = trust.split_of(folder, name, 0)
    scorer, rows = trust.scorer_of(split.train, model, 0), split.pool
    right, chances = trust.right(scorer.classifier, rows), scorer.probability_correct(rows.x)
    tops, random = scorer.classifier.predict_with_odds(rows.x)[1], np.random.default_rng(0)
    # Its default grid misses probabilities that crowd near 0 or 1.
    grid = np.unique(np.quantile(tops, np.linspace(0, 0.95, 20)))
    found = [], [], []
    for draw in range(draws):
        drawn = random.integers(len(rows), size=LABELS)
        ways = [chances >= certify(chances, chances[drawn], right[drawn], TARGET).cutoff]
        if draw < draws / 25:  # MAPIE is slower
            ways += [
                by_mapie(tops, drawn, right),
                by_mapie(tops, drawn, right, list_predict_params=grid),
            ]
        for own, accepted in zip(found, ways, strict=False):
            own.append([accepted.mean(), accepted.any() and right[accepted].mean() < TARGET])
    return [np.mean(own, axis=0) for own in found]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--draws", type=int, default=500)
    chosen = arguments.parse_args()
    cases = list(product(SETS, MODELS))
    found = np.array([trials(chosen.data, *case, chosen.draws) for case in cases])
    names = "`--accept`", "MAPIE", "MAPIE, on 20 quantiles"
    rows = [
        [name, f"{own[:, 0].mean():.0%}", f"{own[:, 1].mean():.1%}", f"{own[:, 1].max():.1%}"]
        for name, own in zip(names, found.swapaxes(0, 1), strict=True)
    ]
    behind = [
        f"`{name}` with {model} ({own[0, 0]:.1%} against {own[1:, 0].max():.1%})"
        for (name, model), own in zip(cases, found, strict=True)
        if round(own[0, 0], 3) < round(own[1:, 0].max(), 3)
    ]
    said = f"It accepts less than the better MAPIE on {', '.join(behind) or 'none'}."
    header = ["Method", "Accepted", "Promise broken", "In the worst case"]
    publish("trust-accept", f"{table(header, rows)}\n\n{said}", chosen.write)


if __name__ == "__main__":
    main()
