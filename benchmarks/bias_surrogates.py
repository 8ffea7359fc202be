"""Do surrogate-based weights make Bayesian optimisation's forest a better global model?

The first experiment of "Not All Data Are Created Equal". It needs no data set.
"""

import matplotlib.pyplot as plt
import numpy as np
import sklearn
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from benchmarks.protocol import DOCS, parser, publish, table
from confacq_stream.bias import effective_sample_size, sed, surrogate_weights

RUNS, INITIAL, STEPS = 40, 10, (30, 60, 90, 120)
TREE = {"max_features": 1, "min_samples_split": 5}
SEARCH_TREES, FINAL_TREES, CANDIDATES = 20, 40, 1000
KINDS = ("unweighted", "weighted", "iid design")


def ackley(x, y):
    ripple = np.exp((np.cos(2 * np.pi * x) + np.cos(2 * np.pi * y)) / 2)
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt((x**2 + y**2) / 2)) - ripple


def styblinski_tang(x, y):
    return sum(t**4 - 16 * t**2 + 5 * t for t in (x, y)) / 2


def cosine_mixture(x, y):
    return sum(t**2 - 0.1 * np.cos(5 * np.pi * t) for t in (x, y))


def six_hump_camel(x, y):
    return (4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + (4 * y**2 - 4) * y**2


def branin(x, y):
    valley = y - 5.1 * x**2 / (4 * np.pi**2) + 5 * x / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10


def himmelblau(x, y):
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


FUNCTIONS = {
    "Ackley": (ackley, -32.768, 32.768),
    "Styblinski-Tang": (styblinski_tang, -5, 5),
    "Cosine Mixture": (cosine_mixture, -1, 1),
    "Six-Hump Camel": (six_hump_camel, (-3, -2), (3, 2)),
    "Branin": (branin, (-5, 0), (10, 15)),
    "Himmelblau": (himmelblau, -5, 5),
}


def tree_predictions(x, y, queries, random):
    """A random forest without the forest class, whose overhead is most of a fit this small."""
    for _ in range(SEARCH_TREES):
        counts = np.bincount(random.randint(len(y), size=len(y)), minlength=len(y))
        tree = DecisionTreeRegressor(**TREE, random_state=random)
        tree.fit(x, y, sample_weight=counts.astype(float), check_input=False)
        yield tree.tree_.predict(queries).ravel()


def optimise(function, draw, random):
    """The points that expected improvement visits, and each proposal's SED when it was made."""
    x, seds = draw(INITIAL), []
    for _ in range(STEPS[-1]):
        y, candidates = function(*x.T).astype(float), draw(CANDIDATES)
        predictions = np.array(list(tree_predictions(x, y, candidates, random)))
        errors = predictions.std(axis=0, ddof=1)
        z = (y.min() - predictions.mean(axis=0)) / np.maximum(errors, 1e-12)
        best = np.argmax(errors * (z * stats.norm.cdf(z) + stats.norm.pdf(z)))
        seds.append(sed(errors[best], errors))  # the candidates are an iid sample
        x = np.vstack([x, candidates[best]])
    return x, seds


def run(name, seed):
    """At each number of steps: the MSE of each kind of forest, then the weights' relative size."""
    function, low, high = FUNCTIONS[name]
    random = np.random.RandomState(seed)

    def draw(count):
        return random.uniform(low, high, (count, 2)).astype(np.float32)

    def error(x, weights=None):
        forest = RandomForestRegressor(FINAL_TREES, **TREE, random_state=seed)
        forest.fit(x, function(*x.T), sample_weight=weights)
        return np.mean((forest.predict(test) - function(*test.T)) ** 2)

    visited, seds = optimise(function, draw, random)
    test = draw(10_000)
    for steps in STEPS:
        x, weights = visited[: INITIAL + steps], surrogate_weights(seds[:steps], INITIAL)
        size = effective_sample_size(weights) / len(x)
        yield error(x), error(x, weights), error(draw(len(x))), size


def measure():
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        return {
            name: np.array([list(run(name, seed)) for seed in range(RUNS)]) for name in FUNCTIONS
        }


def summarise(results):
    rows, verdicts = [], []
    for name, runs in results.items():
        logs = np.log(runs[..., 1] / runs[..., 0])
        middles = logs.mean(axis=0)
        reaches = stats.t.ppf(0.975, RUNS - 1) * stats.sem(logs)
        verdicts += list(np.sign(middles) * (np.abs(middles) > reaches))
        cells = [
            f"{np.exp(middle):.2f} ({np.exp(middle - reach):.2f}–{np.exp(middle + reach):.2f})"
            for middle, reach in zip(middles, reaches, strict=True)
        ]
        fair = stats.gmean(runs[:, -1, 2] / runs[:, -1, 0])
        rows.append([name, *cells, f"{fair:.2f}", f"{runs[:, -1, 3].mean():.0%}"])
    header = ["Function", *(f"{steps} steps" for steps in STEPS), "iid design", "Effective size"]
    return (
        f"{table(header, rows)}\n\nOf {len(verdicts)} cases, weighting lowers the error in "
        f"{verdicts.count(-1)}, raises it in {verdicts.count(1)}, and makes no clear difference "
        f"in {verdicts.count(0)}."
    )


def plot(results):
    figure, panels = plt.subplots(2, 3, figsize=(10, 5.5), sharex=True, layout="constrained")
    for panel, (name, runs) in zip(panels.flat, results.items(), strict=True):
        for column, kind in enumerate(KINDS):
            low, middle, high = np.percentile(runs[..., column], [25, 50, 75], axis=0)
            places = np.array(STEPS) + 3 * (column - 1)
            panel.errorbar(places, middle, [middle - low, high - middle], marker="o", label=kind)
        panel.set(title=name, xticks=STEPS, ylim=(0, None))
    panels[0, 0].legend()
    figure.supxlabel("Steps of optimisation")
    figure.supylabel("MSE on 10,000 iid points (median and quartiles)")
    figure.savefig(DOCS / "images" / "bias-surrogates.png", dpi=80)


def main():
    arguments = parser(__doc__).parse_args()
    results = measure()
    publish("bias-surrogates", summarise(results), arguments.write)
    if arguments.write:
        plot(results)


if __name__ == "__main__":
    main()
