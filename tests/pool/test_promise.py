import numpy as np
import pytest

from confacq_stream.pool.promise import cheapest_plan, to_send

ROWS, ALLOWED = 1000, 50


@pytest.mark.parametrize("errors", [55, 80, 300])
def test_the_promise_breaks_about_as_often_as_its_risk_and_no_more(errors):
    """The ranking tells nothing here, which is the hardest case."""
    random, broken = np.random.default_rng(0), []
    for _ in range(400):
        wrong, drawn = (random.permutation(ROWS) < count for count in (errors, 200))
        left = wrong & ~drawn
        left[to_send(drawn, wrong, ALLOWED)] = False
        broken.append(left.sum() > ALLOWED)
    assert np.mean(broken) <= 0.06
    assert np.mean(broken) > 0.005 or errors == 55


def test_with_no_check_only_the_allowance_is_accepted():
    none = np.zeros(ROWS, np.bool_)
    assert to_send(none, none, ALLOWED).tolist() == list(range(ROWS - 1, ALLOWED - 1, -1))
    assert not len(to_send(none, none, ROWS))


def test_a_better_model_needs_fewer_labels():
    perfect, fair, useless = (cheapest_plan(np.full(ROWS, p), ALLOWED) for p in (0.9999, 0.9, 0.0))
    assert sum(perfect) < 100 < sum(fair) < sum(useless) <= ROWS - ALLOWED
    assert cheapest_plan(np.empty(0), 0) == (0, 0)
