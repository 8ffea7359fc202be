"""What the bought labels say about the whole stream."""

from collections.abc import Iterable
from math import sqrt
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from confacq_stream.bias._checks import same_length
from confacq_stream.bias.weights import effective_sample_size, inverse_probability_weights
from confacq_stream.features.labels import as_text, is_missing

Z = NormalDist().inv_cdf(0.975)


def stream_estimates(
    probabilities: ArrayLike,
    predicted: Iterable[Any],
    labels: Iterable[Any],
    *,
    explored: bool = True,
    closed: int = 0,
) -> dict[str, Any]:
    """Estimate the classifier's accuracy and the class shares over the stream, fit for JSON.

    Give one entry per purchase: its chance of being bought, the prediction made then, and its
    label, or None while there is none. `explored` says that every sample had some chance, apart
    from the `closed` ones, which came while nothing could be bought.

    `accuracy` and each of `class_shares` hold an `estimate`, a 95% interval from `low` to `high`,
    and the `unweighted` figure. Where no estimate exists they are empty, and `notes` says why.
    """
    weights = inverse_probability_weights(probabilities)
    predictions = [as_text(prediction) for prediction in predicted]
    answers = [None if is_missing(label) else as_text(label) for label in labels]
    same_length(probabilities=len(weights), predictions=len(predictions), labels=len(answers))
    answered = np.array([answer is not None for answer in answers], bool)
    unanswered = int((~answered).sum())
    size = effective_sample_size(weights[answered])
    result: dict[str, Any] = {
        "accuracy": None,
        "class_shares": {},
        "labelled": int(answered.sum()),
        "unanswered": unanswered,
        "closed": closed,
        "effective_sample_size": size,
        "notes": [],
    }
    if not explored:
        result["notes"].append(
            "No unbiased estimate exists: exploration is off, "
            "so some samples had no chance of being bought."
        )
        return result
    if answered.any():
        truth = np.array(answers, object)[answered]
        correct = truth == np.array(predictions, object)[answered]
        result["accuracy"] = _share(correct, weights[answered], size)
        for label in sorted(set(truth)):
            result["class_shares"][label] = _share(truth == label, weights[answered], size)
    else:
        result["notes"].append(
            "There is no estimate for the whole stream yet: no request has been answered."
        )
    if unanswered and answered.any():
        result["notes"].append(
            f"{unanswered:,} of {len(answers):,} requests are unanswered. They stand for "
            f"{weights[~answered].sum() / weights.sum():.0%} of the stream, "
            "and the estimates assume that they are like the answered ones."
        )
    if closed:
        result["notes"].append(
            f"No unbiased estimate exists for the samples seen while nothing could be bought "
            f"({closed:,}), such as after the budget ran out. The estimates leave them out."
        )
    return result


def _share(hits: Any, weights: Any, size: float) -> dict[str, float]:
    share = min(float(weights[hits].sum() / weights.sum()), 1.0)
    return wilson(share, size) | {"unweighted": float(hits.mean())}


def wilson(share: float, size: float) -> dict[str, float]:
    """A share, with Wilson's 95% interval for `size` fair draws."""
    pull = Z**2 / size
    centre = (share + pull / 2) / (1 + pull)
    reach = sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    low, high = max(min(centre - reach, share), 0.0), min(max(centre + reach, share), 1.0)
    return {"estimate": share, "low": low, "high": high}
