from operator import attrgetter

import joblib
import numpy as np
import polars as pl
import pytest

from confacq_stream import Acquirer, InputError
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import read_rows
from confacq_stream.jobs.calibrate import Trial, calibrate, recommended
from confacq_stream.pool.settings import CalibrationSettings
from confacq_stream.store.given import read_given
from tests.pool.literal import Case, random_case

PAPER = {"objective": "confidence"}
CASE = random_case(0, pool=240, evaluation=80, train=12, repeats=False)


@pytest.fixture
def calibrated(tmp_path):
    def written(name, rows, **more):
        pl.DataFrame(rows).with_columns(**more).write_parquet(tmp_path / f"{name}.parquet")
        return tmp_path / f"{name}.parquet"

    def run(settings, rows=240, **options):
        reading, model = TableOptions(), tmp_path / "model.joblib"
        joblib.dump(CASE.model, model)
        train = written("train", CASE.train, label=CASE.t)
        given = read_given(train, written("eval", CASE.evaluation), reading, "none")
        log = read_rows(written("log", CASE.pool[:rows]), given.space, reading)
        options = CalibrationSettings(seeds=1, **options)
        return calibrate(log, given, PAPER | settings | {"model": str(model)}, options)

    return run


def test_its_gains_are_those_of_the_public_api_on_the_held_out_rows(calibrated):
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
        settings = {"budget": 12, "horizon": 180, "explore": 0, "seed": 5, "scorer": scorer} | PAPER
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


def test_a_long_log_is_cut_and_the_budget_with_it(calibrated):
    result = calibrated({"budget": 12}, most_rows=120)
    assert (result["seen"], result["held_out"], result["budget"]) == (90, 30, 6)


@pytest.mark.parametrize(
    ("budget", "rows", "message"), [(181, 240, "at most 180"), (1, 9, "9 rows")]
)
def test_too_small_a_log_is_refused(calibrated, budget, rows, message):
    with pytest.raises(InputError, match=message):
        calibrated({"budget": budget}, rows)


def test_the_cheapest_of_the_equally_good_is_recommended():
    def trial(gains, seconds):
        return Trial("stream", {}, gains, [seconds])

    gains = attrgetter("gains")
    best, poor = trial([1.0, 2.0, 3.0], 9), trial([0.8, 1.8, 2.8], 1)
    noisy, close = trial([1.5, 1.2, 3.0], 4), trial([0.99, 1.99, 2.99], 4.5)
    assert recommended([best, poor], poor, gains) is best
    assert recommended([best, poor, noisy, close], best, gains) is noisy
    assert recommended([best, poor, noisy, close], close, gains) is close
