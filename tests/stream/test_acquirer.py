from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_wine
from sklearn.linear_model import LinearRegression
from sklearn.utils import shuffle

from confacq_stream import Acquirer, InputError

X, Y = shuffle(*load_wine(return_X_y=True, as_frame=True), random_state=0)
TRAIN, STREAM = slice(30), slice(30, None)


def acquirer(train=None, **settings):
    settings = {"budget": 12, "horizon": 148, "model": "naive-bayes"} | settings
    return Acquirer(X[TRAIN] if train is None else train, Y[TRAIN], **settings)


def test_arrays_frames_and_dicts_buy_the_same():
    expected = acquirer().offer(X[STREAM])
    assert len(expected) == 12
    assert acquirer(X[TRAIN].to_numpy()).offer(X[STREAM].to_numpy()) == expected
    assert acquirer().offer(X[STREAM][X.columns[::-1]]) == expected
    assert acquirer().offer(pl.DataFrame(X[STREAM].to_dict("list"))) == expected
    singly = acquirer(X[TRAIN].to_dict("records"))
    assert [p for x in X[STREAM].to_dict("records") if (p := singly.offer_one(x))] == expected


def test_ids_and_labels_go_by_place_and_keep_their_type():
    buyer = acquirer(refit_every=5)
    bought = buyer.offer(X[STREAM], ids=X.index[STREAM], labels=Y[STREAM])
    assert [p.id for p in bought] == [str(X.index[30 + p.row]) for p in bought]
    assert [p.label for p in bought] == [Y[int(p.id)] for p in bought]
    assert {type(p.predicted) for p in bought} == {int}
    assert buyer.status()["refits"] == 3
    assert buyer.model.score(X, Y) > 0.9


def test_labels_can_come_later():
    buyer = acquirer()
    first, second, *_ = buyer.offer(X[STREAM], labels=[np.nan] * 148)
    buyer.label(int(first.id), 2)
    buyer.skip(second.id)
    assert [p.label for p in buyer.purchases[:3]] == [2, None, None]
    assert buyer.status()["pending"] == 10
    with pytest.raises(InputError, match="no sample with the id 'x'"):
        buyer.label("x", 1)
    with pytest.raises(InputError, match="missing"):
        buyer.label(first.id, None)


def test_times_may_be_seconds_or_datetimes():
    moments = [datetime(2020, 1, 1) + timedelta(hours=hour) for hour in range(148)]
    seconds = 1_577_836_800 + 3600 * np.arange(148)
    results = [
        acquirer(budget=2, horizon=None, per="1d").offer(X[STREAM], times=times)
        for times in (seconds, moments, pd.Series(moments), pd.DatetimeIndex(moments, tz="UTC"))
    ]
    assert 11 <= len(results[0]) <= 14
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": 0}, "budget"),
        ({"horizon": None}, "needs a pace"),
        ({"per": "1d"}, "not both"),
        ({"scorrer": "da"}, "did you mean .?scorer"),
        ({"model": "extra-tree"}, "did you mean extra-trees"),
        ({"model": LinearRegression()}, "not a classifier"),
        ({"scorer": "exact", "refit_weights": "surrogate"}, "need the regressor"),
        ({"train": X[:29]}, "30 labels for 29"),
        ({"evaluation": X[:0]}, "no rows"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        acquirer(**settings)


def test_a_bad_batch_is_refused_whole():
    buyer, spoilt = acquirer(), X[STREAM].copy()
    spoilt.iloc[100, 0] = np.inf
    for bad in ({"X": spoilt}, {"X": X, "ids": [1]}, {"X": X[:1], "times": ["noon"]}):
        with pytest.raises(InputError):
            buyer.offer(**bad)
    assert buyer.status()["seen"] == 0


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"evaluation": None},
        {"explore": 0.9, "objective": "balanced"},
        {"horizon": 4000, "max_pending": 2, "refund_skips": True},
        {"verify_share": 0.004},
    ],
)
def test_single_samples_at_a_low_rate_match_batches_around_every_other_call(settings):
    random = np.random.default_rng(0)
    rows = random.normal(size=(6400, 3))
    labels = (rows[:, 0] > 0).astype(int)
    usual = {"budget": 15, "horizon": 6000, "evaluation": rows[100:400], "refit_every": 3}
    batched, singly = (
        Acquirer(rows[:100], labels[:100], model="naive-bayes", **usual | settings) for _ in "ab"
    )
    for turn, start in enumerate(range(400, 6400, 300)):
        part, answers = rows[start : start + 300], labels[start : start + 300]
        if turn % 5 == 4:
            for buyer in batched, singly:
                buyer.offer(part, labels=answers, label_delay=400)
            continue
        bought = batched.offer(part)
        assert [p for row in part if (p := singly.offer_one(row))] == bought
        for purchase in bought:
            for buyer in batched, singly:
                if purchase.row % 4:
                    buyer.label(purchase.id, labels[400 + purchase.row])
                else:
                    buyer.skip(purchase.id)
        if turn % 2:
            assert singly.status() == batched.status()
    assert singly.purchases == batched.purchases
    assert len(singly.purchases) >= 8
