import numpy as np
import pytest

from confacq_stream import InputError
from tests.stream.streams import blobs

DAY = 86_400


def spent_by(engine, edges, key):
    return np.histogram([getattr(purchase, key) for purchase in engine.purchases], edges)[0]


@pytest.mark.parametrize("shape", ["shuffled", "one class at a time", "constant", "running away"])
@pytest.mark.parametrize("evaluation", [0, 300])
def test_spend_stays_near_plan(shape, evaluation):
    world = blobs(samples=5000, evaluation=evaluation)
    if shape == "one class at a time":
        world.stream = world.stream[np.argsort(world.labels, kind="stable")]
    elif shape == "constant":
        world.stream[:] = world.stream[0]
    elif shape == "running away":
        world.stream += np.arange(5000)[:, None] / 50
    engine = world.offer(world.engine(budget=200), answer=False)
    spent = spent_by(engine, np.linspace(0, 5000, 11), "sample").cumsum()
    assert np.abs(spent - np.arange(20, 201, 20)).max() <= 16
    assert spent[-1] == 200


def traffic(shape, days):
    rng = np.random.default_rng(0)
    if shape == "steady":
        return np.sort(rng.uniform(0, days * DAY, days * 2000))
    if shape == "bursts":
        return np.sort(rng.uniform(0, days * DAY, days * 40).repeat(50))
    if shape == "nightly batch":
        return (np.arange(days * 2000) // 2000) * DAY + 7200 + np.arange(days * 2000) % 2000 * 1.8
    hours = rng.uniform(8, 18, days * 2000)
    return np.sort(rng.integers(days, size=len(hours)) * DAY + hours * 3600)


@pytest.mark.parametrize(
    ("shape", "least"), [("steady", 49), ("bursts", 42), ("office", 45), ("nightly batch", 44)]
)
def test_each_period_gets_its_own_budget(shape, least):
    world = blobs(samples=10_000)
    world.times = 20_000 * DAY + traffic(shape, 5)
    engine = world.offer(world.engine(budget=50, per="1d"))
    spent = spent_by(engine, (20_000 + np.arange(6)) * DAY, "time")
    assert spent.max() <= 50
    assert spent[1:].min() >= least
    assert engine.status()["spent_in_period"] == spent[-1]
    assert spent_by(engine, np.arange(8000, 10_001, 500), "sample").max() <= 22


@pytest.mark.parametrize("change", ["outage", "ten times as busy", "a tenth as busy"])
def test_an_unusual_period_still_spreads_its_budget(change):
    rng = np.random.default_rng(0)
    count, start = {"outage": (1000, 0.5), "ten times as busy": (20_000, 0)}.get(change, (200, 0))
    world = blobs(samples=4000 + count)
    world.times = np.append(traffic("steady", 2), DAY * np.sort(rng.uniform(2 + start, 3, count)))
    engine = world.offer(world.engine(budget=50, per="1d"))
    quarters = spent_by(engine, 4000 + np.linspace(0, count, 5), "sample")
    assert 45 <= quarters.sum() <= 50
    assert quarters.max() <= 23


def test_silence_carries_nothing_over_and_is_not_followed_by_a_spree():
    world = blobs(samples=4000)
    world.times = traffic("steady", 2)
    world.times[world.times > DAY] += 30 * DAY
    engine = world.offer(world.engine(budget=50, per="1d"))
    quarters = spent_by(engine, DAY * np.linspace(31, 32, 5), "time")
    assert 48 <= quarters.sum() <= 50
    assert quarters.max() <= 25


def test_a_first_burst_buys_a_little_and_keeps_the_rest():
    world = blobs(samples=3000)
    world.times = np.full(3000, 20_000.1 * DAY)
    assert 1 <= len(world.offer(world.engine(budget=100, per="1d")).purchases) <= 12


def test_time_never_runs_back_into_a_spent_period():
    world = blobs(samples=3000)
    world.times = np.concatenate([np.linspace(DAY, 2 * DAY - 1, 1500), np.linspace(0, DAY, 1500)])
    assert len(world.offer(world.engine(budget=20, per="1d")).purchases) == 20


def test_periods_need_times():
    world = blobs()
    with pytest.raises(InputError, match="needs the `time`"):
        world.offer(world.engine(budget=20, per="1d"))


@pytest.mark.parametrize("hour", [0, 2.5])
def test_samples_that_share_one_time_a_day_get_their_days_budget(hour):
    world = blobs(samples=3000)
    world.times = np.arange(3000) // 300 * DAY + hour * 3600
    engine = world.offer(world.engine(budget=10, per="1d"))
    spent = spent_by(engine, np.arange(11) * DAY, "time")
    assert spent.max() <= 10
    assert spent[1:].sum() >= 85
