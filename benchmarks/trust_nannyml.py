"""NannyML's estimates for `trust_classes`. It pins old libraries, so it runs apart."""

import json
import os
import sys

import nannyml
import numpy as np
import pandas as pd

MEASURES = ["precision", "recall"]


def estimates(classes, reference, labels, stream):
    """CBPE gives no figure for a single class of many, so each is set against the rest."""
    found = {}
    for code, name in enumerate(classes.tolist()):
        known, unknown = (
            pd.DataFrame({"p": rows[:, code], "predicted": (rows.argmax(axis=1) == code) * 1})
            for rows in (reference, stream)
        )
        known["label"] = (labels == name) * 1
        if known["label"].nunique() == 2:  # It refuses a reference that lacks the class.
            estimator = nannyml.CBPE(
                y_pred_proba="p", y_pred="predicted", y_true="label", metrics=MEASURES,
                problem_type="classification_binary", chunk_number=1,
            )  # fmt: skip
            result = estimator.fit(known).estimate(unknown).filter(period="analysis").to_df()
            values = {measure: float(result[measure, "value"].iloc[0]) for measure in MEASURES}
            found[name] = {measure: value for measure, value in values.items() if value == value}
    return found


if __name__ == "__main__":
    os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"  # or it reports each fit to its makers
    print(json.dumps([estimates(**np.load(path)) for path in sys.argv[1:]]))
