import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest

from confacq_stream import InputError
from confacq_stream._settings import ModelSettings
from confacq_stream.learning.catalogue import SHORT_NAMES
from confacq_stream.learning.start import started

SCIKIT = ["auto", *(name for name, (path, _) in SHORT_NAMES.items() if path.startswith("sklearn"))]


def table(seed, rows=80):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "mass": rng.choice([1e9, 1e9 + 1, 1e9 + 3, np.nan], rows),
            "size": rng.normal(size=rows),
            "colour": rng.choice(np.array(["Red", "green", "?", None], object), rows),
            "ripe": rng.random(rows) < 0.4,
            "zone": rng.choice([1, 2, 30], rows),
            "unit": rng.choice(["m", "M"], rows),
            "note": rng.choice(np.array(["very sweet", "a bit sour", " ", "?!", None]), rows),
            "age": rng.integers(9, size=rows),
        }
    )


def start(model, rows=None, **keywords):
    labels = np.random.default_rng(0).choice(["a", "b", "c"], 80)
    keywords = keywords or {"text": ["zone"], "embed": ["note"], "embedder": "hashing"}
    return started(table(0) if rows is None else rows, labels, model, ModelSettings(), **keywords)[
        0
    ]


@pytest.mark.parametrize("name", SCIKIT)
def test_the_plain_pipeline_predicts_what_the_classifier_does(name):
    classifier = start(name, text=["zone"], ignore=["note"])
    rows = table(1).assign(label="x").iloc[:, ::-1].astype({"zone": float, "ripe": object})
    rows.loc[:3, "colour"] = [" RED", "blue", "NA", "GREEN"]
    rows.loc[4:5, ["zone", "ripe", "size"]] = np.nan
    rows.loc[6, "zone"] = 4
    pipeline, values = classifier.plain_pipeline(), classifier.space.values(rows)
    assert pipeline[:-1].transform(rows) == pytest.approx(classifier.space.points(values))
    assert pipeline.predict(rows).tolist() == list(map(classifier.name, classifier.predict(values)))


def test_it_takes_an_array_where_the_training_rows_were_one():
    rows = np.random.default_rng(0).normal(size=(80, 3))
    classifier = start("extra-trees", rows, missing=["-999"])
    gaps, marked = rows.copy(), rows.copy()
    gaps[::2, 1], marked[::2, 1] = np.nan, -999
    expected = classifier.portable().predict_proba(gaps)
    np.testing.assert_array_equal(classifier.plain_pipeline().predict_proba(marked), expected)


def test_it_serves_raw_text_where_confacq_cannot_be_imported(tmp_path):
    classifier, rows = start("logistic"), table(1)
    points = classifier.space.points(classifier.space.values(rows))
    assert classifier.plain_pipeline()[:-1].transform(rows) == pytest.approx(points, 1e-5)
    joblib.dump((classifier.plain_pipeline(), rows), tmp_path / "served.joblib")
    serve = (
        "import sys, joblib; sys.modules['confacq_stream'] = None;"
        "model, rows = joblib.load('served.joblib'); print(*model.predict(rows))"
    )
    served = subprocess.check_output([sys.executable, "-c", serve], cwd=tmp_path, text=True)
    assert served.split() == classifier.portable().predict(rows).tolist()


def test_a_river_model_has_no_plain_form():
    with pytest.raises(InputError, match="a river model cannot"):
        start("hoeffding-tree", table(0)[["size"]], ignore=[]).plain_pipeline()
