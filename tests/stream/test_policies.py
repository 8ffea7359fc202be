"""What every policy must do. A new file in `policies/` is checked without being named here."""

import json
import pkgutil
import re
from importlib import import_module

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from confacq_stream import policies
from tests.stream.streams import blobs, record
from tests.stream.toy_policy import LeastBought

# A policy's file has a class of its own name. The other files are what policies are made of.
_FILES = [module.name for module in pkgutil.iter_modules(policies.__path__)]
BUILT_IN = [
    name for name in _FILES if hasattr(import_module(f"{policies.__name__}.{name}"), name.title())
]


@pytest.fixture(params=[*BUILT_IN, "toy"], scope="module")
def policy(request):
    """The keywords of `World.engine` that choose it."""
    if request.param == "toy":
        return {"policy_class": LeastBought}
    if request.param == "routing":
        return {"objective": "accuracy", "predict": True}
    return {"policy" if request.param in ("margin", "random") else "objective": request.param}


seeded = settings(derandomize=True, deadline=None, database=None, max_examples=4)
varied_settings = st.fixed_dictionaries(
    {
        "budget": st.integers(5, 120),
        "scorer": st.sampled_from(["verified", "verified", "da", "exact"]),
        "explore": st.sampled_from([0.1, 0, 1]),
        "delta_b": st.sampled_from([5, 1, 25]),
        "grow_eval": st.booleans(),
        "window": st.sampled_from([8000, 50]),
        "refit_every": st.sampled_from([7, 0]),
        "seed": st.integers(0, 99),
    }
)
worlds = st.builds(
    blobs,
    seed=st.integers(0, 99),
    samples=st.just(400),
    width=st.sampled_from([3, 1, 40]),
    evaluation=st.sampled_from([0, 200]),
    drift=st.sampled_from([4, 0]),
    timed=st.just(True),
)
paces = st.sampled_from([{}, {"per": 130}, {"pending_timeout": 9}, {"max_pending": 2}])


@seeded
@given(worlds, varied_settings, paces, st.sampled_from([0, 30]))
def test_batch_size_changes_nothing(policy, world, chosen, pace, delay):
    one, seven, all_at_once = (
        world.offer(world.engine(**policy, **chosen, **pace), batch=batch, delay=delay)
        for batch in (1, 7, 10_000)
    )
    assert one.purchases
    assert record(one) == record(seven) == record(all_at_once)
    assert one.status() == seven.status() == all_at_once.status()


@seeded
@given(worlds, varied_settings, paces, st.lists(st.integers(100, 400), min_size=1, max_size=3))
def test_restarts_change_nothing(policy, world, chosen, pace, cuts):
    undisturbed = world.offer(world.engine(**policy, **chosen, **pace), delay=30)
    engine = world.engine(**policy, **chosen, **pace)
    for cut in sorted([0, *cuts]):
        engine = world.restarted(world.offer(engine, engine.seen, cut, delay=30), **policy)
    world.offer(engine, engine.seen, delay=30)
    assert record(engine) == record(undisturbed)
    assert engine.status() == undisturbed.status()
    assert engine.history() == undisturbed.history()


@settings(seeded, max_examples=8)
@given(worlds, varied_settings, st.integers(1, 500))
def test_spend_reaches_the_budget_and_never_passes_it(policy, world, chosen, budget):
    chosen |= {"budget": budget, "refit_every": 0, "delta_b": 25}
    engine = world.offer(world.engine(**policy, **chosen))
    assert 0.98 * min(budget, 400) <= len(engine.purchases) <= budget
    assert all(0 < purchase.probability <= 1 for purchase in engine.purchases)
    json.dumps([engine.status(), engine.history()], allow_nan=False)


def test_the_seed_decides_what_is_bought(policy):
    world = blobs()
    first, again, other = (
        record(world.offer(world.engine(**policy, budget=30, seed=seed))) for seed in (1, 1, 2)
    )
    assert first == again
    assert [purchase["id"] for purchase in first] != [purchase["id"] for purchase in other]


def test_logged_probabilities_are_the_true_ones(policy):
    world, totals = blobs(samples=600), []
    for seed in range(30):
        engine = world.engine(**policy, budget=60, explore=0.3, verify_share=0.25, seed=seed)
        open_samples = world.offer(engine).seen - engine.status()["closed"]
        totals.append(sum(1 / p.probability for p in engine.purchases) / open_samples)
    assert abs(np.mean(totals) - 1) < 3 * np.std(totals) / np.sqrt(len(totals)) < 0.2


def test_a_purchase_is_explained(policy):
    world = blobs()
    engine = world.offer(world.engine(**policy, budget=10, explore=0))
    chosen = engine.policy
    openings = {
        "accuracy": r"Its doubt was \S+ of at most 1\. It was bought ",
        "audit": "It was drawn ",
    }
    opening = openings.get(policy.get("objective"), "It was bought ")
    assert re.match(opening, chosen.explain(engine.purchases[0]))


def test_a_policy_from_outside_steers_the_buying():
    world = blobs(samples=2000, classes=4)

    def spread(**policy):
        engine = world.offer(world.engine(budget=120, refit_every=3, explore=0, **policy))
        return np.unique([p.predicted for p in engine.purchases], return_counts=True)[1].std()

    assert spread(policy_class=LeastBought) < spread()
