import numpy as np
import pytest

from confacq_stream import Acquirer, InputError
from confacq_stream.offline.calibration import Trial, calibrate, recommended
from confacq_stream.offline.settings import CalibrationSettings
from tests.offline.literal import Case, random_case

CASE = random_case(0, pool=240, evaluation=80, train=12, repeats=False)


def calibrated(given, rows=240, **options):
    problem = CASE.selector(1)._problem(CASE.pool[:rows])
    return calibrate(problem, given, CalibrationSettings(seeds=1, **options))


def test_its_gains_are_those_of_the_public_api_on_the_held_out_rows():
    result = calibrated({"budget": 12, "explore": 0.0, "seed": 5})
    held = np.random.default_rng(5).choice(240, 60, replace=False)
    stream = np.delete(CASE.pool, held, axis=0)
    judge = Case(CASE.model, CASE.train, CASE.pool[held], stream)
    found = {
        trial["settings"].get("method") or trial["settings"]["scorer"]: trial
        for trial in result["sweeps"]["method"]
    }
    best = judge.gain(CASE.selector(12).select(stream).rows) / 60
    assert (found["sa"]["gain"], found["sa"]["share"]) == pytest.approx((best, 1))
    for scorer in ("exact", "verified", "da"):
        settings = {"budget": 12, "horizon": 180, "explore": 0, "seed": 5, "scorer": scorer}
        acquirer = Acquirer(
            CASE.train,
            CASE.t,
            evaluation=CASE.evaluation,
            model=CASE.model,
            scale="none",
            **settings,
        )
        gain = judge.gain([purchase.row for purchase in acquirer.offer(stream)]) / 60
        assert (found[scorer]["gain"], found[scorer]["share"]) == pytest.approx((gain, gain / best))
    cheaper = found["exact"]["seconds"] < found["verified"]["seconds"]
    assert result["exact_is_cheaper"] == cheaper
    assert any("cheaper choice" in note for note in result["notes"]) == cheaper
    for name, size in {"k": 4, "delta_b": 4, "verify_share": 4, "budget": 4}.items():
        assert len({trial["settings"][name] for trial in result["sweeps"][name]}) == size


def test_a_long_log_is_cut_and_the_budget_with_it():
    result = calibrated({"budget": 12}, most_rows=120)
    assert (result["seen"], result["held_out"], result["budget"]) == (90, 30, 6)


@pytest.mark.parametrize(
    ("budget", "rows", "message"), [(181, 240, "at most 180"), (1, 9, "9 rows")]
)
def test_too_small_a_log_is_refused(budget, rows, message):
    with pytest.raises(InputError, match=message):
        calibrated({"budget": budget}, rows)


def test_the_cheapest_of_the_equally_good_is_recommended():
    def trial(gains, seconds):
        return Trial("stream", {}, gains, [seconds])

    best, poor = trial([1.0, 2.0, 3.0], 9), trial([0.8, 1.8, 2.8], 1)
    noisy, close = trial([1.5, 1.2, 3.0], 4), trial([0.99, 1.99, 2.99], 4.5)
    assert recommended([best, poor], poor) is best
    assert recommended([best, poor, noisy, close], best) is noisy
    assert recommended([best, poor, noisy, close], close) is close
