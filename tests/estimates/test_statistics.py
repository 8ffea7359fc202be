"""The statistics, on simulated predictions whose true chances are known."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from confacq_stream.estimates import current, wording
from confacq_stream.estimates.accept import RISK, certify, fewest_labels
from confacq_stream.estimates.alarm import FallAlarm
from confacq_stream.estimates.cases import Fitted
from confacq_stream.estimates.chance import Chance
from confacq_stream.estimates.current import accuracy_by_share, current_accuracy, is_surprising
from confacq_stream.estimates.estimates import Totals, WeightedSample
from confacq_stream.estimates.scarcity import Scarcity

TRUTH = Chance(np.array([1.0, 0.8, 0.2, 6.0]))


def cases(count, seed=0, chance=TRUTH):
    random = np.random.default_rng(seed)
    signals = random.normal([1, 0, 0.1, 5], [1.5, 1, 0.2, 1], (count, 4))
    return np.column_stack([signals, random.random(count) < chance.of(signals)])


def test_f_is_the_logistic_regression_that_scikit_learn_finds():
    rows = cases(5000)
    theirs = LogisticRegression(C=1e6).fit(rows[:, :3], rows[:, 4]).predict_proba(rows[:, :3])
    assert Chance().updated(rows).of(rows) == pytest.approx(theirs[:, 1], abs=0.005)


def test_with_no_cases_f_is_the_top_probability():
    rows = cases(10)
    assert Chance().updated(rows[:0]).of(rows) == pytest.approx(expit(rows[:, 0]))


@pytest.mark.parametrize("right", [0, 1])
def test_a_model_that_is_always_or_never_right_gets_a_true_interval(right):
    rows = cases(200)
    rows[:, 4] = right
    fitted = Fitted(Chance().updated(rows), len(rows), rows, np.ones(len(rows)))
    found = current_accuracy(fitted, rows, Scarcity())
    assert 0 <= found["low"] <= found["estimate"] <= found["high"] <= 1
    assert abs(found["estimate"] - right) < 0.005
    assert 0.01 < found["high"] - found["low"] < 0.05
    curve = accuracy_by_share(fitted.chance.of(rows), found["estimate"])
    assert curve[-1] == pytest.approx(found["estimate"])
    assert (np.diff(curve) <= 1e-12).all()


def test_labels_that_belie_f_are_surprising_and_others_are_not():
    assert sum(is_surprising(TRUTH, cases(400, seed)) for seed in range(100)) <= 1
    changed = cases(400)
    changed[-25:, 4] = np.arange(25) % 3 == 0
    assert is_surprising(TRUTH, changed)


@pytest.mark.parametrize(("labels", "changed"), [(250, 0), (250, 0.1), (25, 0), (25, 0.1)])
def test_an_audits_interval_covers_also_where_f_is_wrong(labels, changed):
    random, rows = np.random.default_rng(1), cases(4000)
    chances = TRUTH._replace(coefficients=3 * TRUTH.coefficients).of(rows)
    right = (random.random(len(rows)) < chances) & (random.random(len(rows)) >= changed)
    spreads, rate = np.sqrt(chances * (1 - chances)), labels / len(rows)
    probabilities = rate * (0.5 + 0.5 * spreads / spreads.mean())
    stream, covered, errors = Totals().plus(chances, np.ones(len(rows))), [], []
    for _ in range(400):
        bought = random.random(len(rows)) < probabilities
        sample = WeightedSample.of(probabilities[bought], [rate / 2], np.ones(bought.sum(), bool))
        found = sample.accuracy(right[bought], chances[bought], stream)
        covered.append(found["low"] <= right.mean() <= found["high"])
        errors.append(found["estimate"] - right.mean())
    assert np.mean(covered) >= 0.92
    assert abs(np.mean(errors)) < 0.01
    assert np.var(errors) < right.var() / labels


@pytest.mark.parametrize("flattery", [1, 4])
def test_accepting_keeps_its_promise_even_if_f_is_far_too_sure(flattery):
    random, rows = np.random.default_rng(0), cases(4000)
    chances = TRUTH._replace(coefficients=TRUTH.coefficients * [flattery, 1, 1, 1]).of(rows)
    right, broken, shares = rows[:, 4] > 0, [], []
    for _ in range(200):
        drawn = random.integers(len(rows), size=800)
        accepted = chances >= certify(chances, chances[drawn], right[drawn], 0.93).cutoff
        broken.append(accepted.any() and right[accepted].mean() < 0.93)
        shares.append(accepted.mean())
    assert np.mean(broken) <= RISK + 0.02
    assert np.mean(shares) > 0.25


def test_a_promise_takes_enough_labels_and_may_be_out_of_reach():
    chances = np.full(100, 0.9999)

    def by(count, right=True):
        return certify(chances, np.full(count, 0.9999), np.full(count, right), 0.95)

    assert fewest_labels(0.95) == 59
    assert by(59) == (0.9999, 0)
    assert by(58).cutoff == np.inf
    assert by(58).more_labels > 0
    assert by(200, right=False) == (np.inf, None)


def first_alarm(accuracies, seed):
    """Hard samples are drawn three times as often as easy ones, as an audit draws them."""
    random, alarm = np.random.default_rng(seed), FallAlarm()
    for count, accuracy in enumerate(accuracies):
        hard = random.random() < 0.75
        right = random.random() < accuracy + (-0.05 if hard else 0.05)
        if alarm.update(right, 1.5 if hard else 0.5):
            return count
    return None


def test_the_alarm_is_for_falls_only():
    quiet = [[0.85] * 400] * 12 + [[0.6] * 200 + [0.9] * 200] * 4
    assert [first_alarm(course, seed) for seed, course in enumerate(quiet)] == [None] * 16
    for seed in range(4):
        assert 300 < first_alarm([0.9] * 300 + [0.6] * 300, seed) < 500


@pytest.mark.parametrize(
    ("figures", "words"),
    [
        ((0.9123, 0.9041, 0.9209, False), "91.2% (95% interval 90.4% to 92.1%)"),
        ((0.9123, 0.856, 0.941, False), "91% (95% interval 85% to 95%)"),
        ((0.48, 0.11, 0.87, True), "about 48%, but anywhere from 11% to 87%"),
    ],
)
def test_an_estimate_has_only_the_digits_that_it_has_earned(figures, words):
    estimate = dict(zip(("estimate", "low", "high", "rough"), figures, strict=True))
    assert wording.in_full(estimate) == words


def test_strange_labels_are_news_only_when_they_crowd_at_the_end():
    random = np.random.default_rng(0)
    steady = random.random((200, 150)) * (random.random((200, 150)) < 0.5)
    assert sum(map(current.has_changed_meaning, steady)) <= 1
    steady[:, -24::2] += 1
    assert sum(map(current.has_changed_meaning, steady)) > 100
    assert not any(map(current.has_changed_meaning, steady[:, ::-1]))
    assert not current.has_changed_meaning(np.r_[np.zeros(100), 1, 1])
    assert not current.has_changed_meaning(np.empty(0))
