"""From each version of the snapshot to the next. A step never changes once it is released."""

from typing import Any

import numpy as np

_PARTS_OF_1 = {
    "book": "purchases",
    "monitor": "skew",
    "radii": "window",
    "regressor": "screening",
    "screener": "screening",
    "sets": "window",
    "stepper": "thinning",
    "teacher": "refits",
}
_KEYS_OF_1 = {
    "classes": "refits.classes",
    "held": "labelling.delayed",
    "engine.seen": "clock.seen",
    "engine.time": "clock.time",
    "engine.axes": "training.axes",
    "engine.repeated": "purchases.repeated",
    "sets.window": "window.rows",
    "sets.train_codes": "training.codes",
    "sets.joined": "training.joined",
    "stepper.kept_draws": "thinning.draws",
    "stepper.paired": "skew.paired",
    "stepper.window_full": "window.outgrown",
}


def _from_1(stored: dict[str, Any]) -> dict[str, Any]:
    upgraded = {}
    for path, value in stored.items():
        part, _, key = path.partition(".")
        upgraded[_KEYS_OF_1.get(path, f"{_PARTS_OF_1.get(part, part)}.{key}")] = value
    del upgraded["purchases.period_start"], upgraded["engine.total"]
    return upgraded | {
        "purchases.period_end": stored.get("pace.period_end"),
        "training.known": np.empty(0, np.int64),
        "training.known_codes": np.empty(0, np.int32),
        "training.stand_ins": stored["engine.axes"][:0],
        "window.priced_against": 0,
        "window.doubts": np.empty(0),
        "window.weights": np.empty(0),
        "clock.barred": 0,
    }


def _from_2(stored: dict[str, Any]) -> dict[str, Any]:
    watch = np.zeros(20)
    if len(old := stored.get("clock.watch", ())):
        watch[: len(old)] = old
        watch[13] = stored.get("pace.first_time", stored["clock.time"] or 0)
    if (right := stored.get("assessment.test.right")) is not None:
        fair = np.ones(right.shape[1], np.bool_)
        stored = stored | {"assessment.test.fair": fair, "assessment.test.left_out": [0, 0]}
    if "assessment.evidence.learnt" in stored:
        stored = stored | {"assessment.evidence.scales": np.empty(0, np.float32)}
        for key in "assessment.evidence.folds", "assessment.evidence.arrivals":
            stored[key] = np.pad(stored[key], ((0, 0), (0, 1)), constant_values=-1)  # true classes
        stored |= {"assessment.least_spreads": np.zeros(1), "assessment.stream.rows": np.zeros(0)}
        stored["assessment.losses"] = []
    if "assessment.audit.periods" in stored:
        stored = stored | {"assessment.audit.fell_at": None}
    return stored | {
        "clock.watch": watch,
        "pace.before_jump": np.empty(0),
        "pace.wary_until": 0,
        "pace.whole": True,
        "refits.unlabelled": np.empty((0, 0), np.float32),
        "refits.recipe": np.empty(0),
    }


UPGRADES = (_from_1, _from_2)
