"""Event time, when some of the samples' times are wrong."""

from itertools import pairwise

import numpy as np
import pytest

from confacq_stream import Acquirer
from confacq_stream.records.block import Samples
from tests.stream.streams import blobs

HOUR, DAY, YEAR = 3600, 86_400, 365 * 86_400
START, DAYS, DAILY = 20_000 * DAY, 5, 400
TRUE = START + np.sort(np.random.default_rng(0).uniform(0, DAYS * DAY, DAYS * DAILY))
CHEAP = {"budget": 20, "per": "1d", "policy": "margin", "on_shift": "off"}


def run(times, **settings):
    world = blobs(samples=len(times))
    world.times = times
    return world.offer(world.engine(**CHEAP | settings))


def by_true_day(engine, true=TRUE):
    return np.bincount([int((true[p.sample] - START) // DAY) for p in engine.purchases])


def with_errors(**errors):
    times = TRUE.copy()
    for row, error in errors.items():
        times[int(row.removeprefix("row"))] += error
    return times


LAST_OF_A_DAY = f"row{TRUE.searchsorted(START + 2 * DAY) - 9}"
WRONG = {
    "a year late": with_errors(row700=YEAR),
    "an hour into tomorrow": with_errors(**{LAST_OF_A_DAY: HOUR}),
    "in milliseconds": with_errors(row700=999 * TRUE[700]),
    "beyond the calendar": with_errors(row700=1e300),
    "in 1970": with_errors(row700=-TRUE[700]),
    "the first in 1970": with_errors(row0=-TRUE[0]),
    "the first a century on": with_errors(row0=100 * YEAR),
    "the second in 1970": with_errors(row1=-TRUE[1]),
    "the second a year on": with_errors(row1=YEAR),
    "two in a row": with_errors(row700=YEAR, row701=YEAR),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_lone_wrong_time_moves_no_clock_and_is_reported(case):
    engine = run(WRONG[case])
    spent, status = by_true_day(engine), engine.status()
    assert len(spent) == DAYS
    assert spent.max() <= 20
    assert spent.sum() >= 95
    assert (
        np.histogram([p.sample for p in engine.purchases], np.arange(0, 2001, 100))[0].max() <= 12
    )
    assert status["time"] == TRUE[-1]
    assert status["wrong_times"] == np.count_nonzero(WRONG[case] != TRUE)
    assert "wrong time" in status["warnings"][-1]
    assert [event.kind for event in engine.changes().events].count("wrong_time") == 1


def test_a_real_silence_moves_the_clock_and_is_no_mistake():
    times = TRUE + 30 * DAY * (TRUE > START + 2 * DAY)
    engine = run(times)
    spent = by_true_day(engine, times)
    assert spent.max() <= 20
    assert spent[32:].min() >= 18
    assert (engine.status()["time"], engine.status()["wrong_times"]) == (times[-1], 0)


def test_a_wrong_time_just_after_a_silence_is_still_caught():
    true = TRUE + 30 * DAY * (TRUE > START + 2 * DAY)
    for place in range(3):
        times = true.copy()
        times[TRUE.searchsorted(START + 2 * DAY) + place] += YEAR
        status = run(times).status()
        assert (status["time"], status["wrong_times"]) == (true[-1], 1)


def test_three_wrong_times_in_a_row_do_not_stall_the_budget():
    engine = run(with_errors(row700=30 * DAY, row701=30 * DAY, row702=30 * DAY))
    assert by_true_day(engine).min() >= 18
    assert (engine.status()["time"], engine.status()["wrong_times"]) == (TRUE[-1], 3)
    assert max(purchase.time for purchase in engine.purchases) <= TRUE[-1]


def test_thirty_jumps_in_one_day_do_not_get_thirty_budgets():
    times = TRUE.copy()
    for jump in range(30):
        times[420 + 12 * jump :][:3] += (jump + 1) * DAY
    assert by_true_day(run(times)).max() <= 24


def test_the_clock_comes_back_from_days_of_wrong_times():
    times = TRUE.copy()
    times[300:1100] += YEAR
    engine = run(times)
    assert engine.status()["time"] == TRUE[-1]
    assert by_true_day(engine)[-1] >= 18


def test_a_backfill_from_before_the_stream_gets_no_budgets_of_its_own():
    times = TRUE.copy()
    times[1000:] -= YEAR
    assert len(run(times).purchases) <= 3 * 20


def test_a_request_made_under_a_wrong_time_still_times_out():
    world = blobs(samples=len(TRUE))
    world.times = TRUE.copy()
    world.times[700:800] += YEAR
    engine = world.offer(world.engine(budget=200, pending_timeout="1d"), answer=False)
    assert any(700 <= purchase.sample < 800 for purchase in engine.purchases)
    assert min(TRUE[p.sample] for p in engine.purchases if p.state == "pending") > TRUE[-1] - DAY


def spoilt_log(seed):
    """True times with real silences, and claimed ones with runs of 1 to 100 that are wrong."""
    rng = np.random.default_rng(seed)
    daily = int(rng.choice([100, 200, 400]))
    gaps = rng.exponential(DAY / daily, 4000)
    gaps[rng.integers(len(gaps), size=rng.integers(4))] += rng.uniform(0.3, 30) * DAY
    true = START + gaps.cumsum()
    claimed, allowed = true.copy(), len(true) // 20 - 1
    longest = rng.choice([3, 20, 100])
    while (length := int(rng.integers(1, longest + 1))) <= allowed:
        allowed -= length
        rows = rng.integers(len(true) - length) + np.arange(length)
        error = np.exp(rng.uniform(np.log(HOUR), np.log(100 * YEAR))) * rng.choice([-1, 1])
        shifted, stuck = true[rows] + error, np.full(length, true[rows[0]] + error)
        scattered, in_milliseconds = true[rows] + error * rng.random(length), 1000 * true[rows]
        claimed[rows] = (shifted, shifted, stuck, scattered, in_milliseconds)[rng.integers(5)]
    return true, claimed, int(rng.choice([5, 10, 20]))


@pytest.mark.parametrize("seed", range(12))
def test_runs_of_wrong_times_neither_stall_nor_multiply_the_budget(seed):
    true, claimed, budget = spoilt_log(seed)
    cheap = {"budget": budget, "policy": "random", "window": 50}
    clean, spoilt = (by_true_day(run(times, **cheap), true) for times in (true, claimed))
    assert clean.max() <= budget
    assert spoilt.max() < 2 * budget
    assert spoilt.sum() == pytest.approx(clean.sum(), rel=0.1)


@pytest.mark.parametrize("hours", [range(24), range(9, 17)], ids=["all day", "office hours"])
def test_a_thin_stream_with_right_times_spends_its_budget(hours):
    minutes = np.add.outer(60 * np.array(hours), [0, 20, 40]).ravel()
    times = START + np.add.outer(DAY * np.arange(12), 60 * minutes).ravel()
    spent = by_true_day(run(times, budget=3), times)
    assert spent.max() == 3
    assert spent.sum() >= 32


def test_a_stream_of_a_sample_a_day_is_followed():
    engine = run(START + DAY * np.arange(40.0), budget=1)
    assert (engine.status()["time"], engine.status()["wrong_times"]) == (START + 39 * DAY, 0)


def test_a_backlog_from_another_partition_is_no_mistake():
    times = TRUE.copy()
    times[1500:1600] -= 3 * DAY
    assert run(times).status()["wrong_times"] == 0


def test_a_wrong_time_expires_no_request():
    world = blobs(samples=len(TRUE))
    world.times = WRONG["a year late"]
    engine = world.offer(world.engine(budget=50, pending_timeout="1w"), answer=False)
    assert (engine.status()["pending"], engine.status()["expired"]) == (50, 0)


@pytest.mark.parametrize("error", [-START, YEAR])
def test_a_purchase_at_a_wrong_first_time_is_charged_to_the_true_first_day(error):
    times = with_errors(row0=error)[:300]
    world = blobs(samples=len(times))
    engine = world.engine(**CHEAP)
    engine.offer(Samples(world.stream[:1], ["first"], times[:1]))
    engine.adopt("first", world.stream[0])  # as the first sample is seldom bought
    engine.offer(Samples(world.stream[1:], list(map(str, range(299))), times[1:]))
    assert engine.purchases[0].id == "first"
    assert START <= engine.purchases[0].time < START + DAY
    assert engine.status()["spent_in_period"] == len(engine.purchases)


def test_neither_batches_nor_restarts_change_what_a_wrong_time_does():
    rng = np.random.default_rng(1)
    times = TRUE + 9 * DAY * (TRUE > START + 3 * DAY)
    times[0] += YEAR
    times += (rng.random(len(times)) < 0.03) * rng.choice([-YEAR, HOUR, DAY, YEAR], len(times))
    times[500:560] += YEAR
    times[900:1100] += 5 * DAY
    world = blobs(samples=len(times))
    world.times = times
    whole = world.offer(world.engine(**CHEAP))
    cut, events = world.engine(**CHEAP), []
    edges = [0, 1, 2, 3, 4, *np.unique(rng.integers(5, len(times), 150)), len(times)]
    for number, (start, stop) in enumerate(pairwise(edges)):
        ids = list(map(str, range(start, stop)))
        cut.offer(
            Samples(world.stream[start:stop], ids, times[start:stop]),
            world.labels[start:].__getitem__,
        )
        events += cut.changes().events
        if number < 5 or number % 20 == 0:
            cut = world.restarted(cut)
    assert [(p.sample, p.time) for p in cut.purchases] == [
        (p.sample, p.time) for p in whole.purchases
    ]
    assert events == whole.changes().events
    assert cut.status()["wrong_times"] == whole.status()["wrong_times"] > 30


def test_python_is_guarded_one_sample_at_a_time(caplog):
    world = blobs(samples=len(TRUE))
    acquirer = Acquirer(world.train, world.train_labels, model="naive-bayes", **CHEAP)
    for row, time in zip(world.stream, WRONG["in milliseconds"], strict=True):
        acquirer.offer_one(row, time=time)
    assert len(acquirer.purchases) >= 95
    assert "is wrong" in caplog.text


@pytest.mark.parametrize("time", [1e18, -1e18, 1e300])
def test_times_too_large_to_add_a_period_to_do_not_hang(time):
    assert run(np.full(300, time), per="1s").status()["seen"] == 300
