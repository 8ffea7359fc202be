import json
from base64 import b64encode

import numpy as np
import pytest
from sklearn.metrics import r2_score

from confacq_stream import InputError
from confacq_stream.geometry.projection import project
from confacq_stream.learning.regressor import Regressor
from confacq_stream.records.draws import EXPLORE, TIE, draws
from confacq_stream.stream.screen import Screen


def bump(width, rows=2000, seed=0):
    points = np.random.default_rng(seed).normal(size=(rows, width)).astype(np.float32)
    points[:, :2] *= 3
    return points, np.exp(-np.square(points[:, :2] / 3, dtype=np.float64).sum(axis=1))


def walk(regressor, point):
    coordinates = regressor.axes @ point if len(regressor.axes) else point
    reached = []
    for features, thresholds, leaves in zip(
        regressor.features, regressor.thresholds, regressor.leaves, strict=True
    ):
        node = 1
        while node < len(leaves):
            node = 2 * node + int(coordinates[features[node]] > thresholds[node])
        reached.append(float(leaves[node - len(leaves)]))
    return reached


@pytest.mark.parametrize("width", [2, 50])
def test_the_compiled_forest_equals_a_plain_walk(width):
    regressor, points = Regressor.grow(*bump(width), seed=0), bump(width, 300, seed=1)[0]
    walked = np.array([walk(regressor, point) for point in points])
    assert regressor.estimate(points) == pytest.approx(walked.mean(axis=1))
    assert regressor.standard_errors(points) == pytest.approx(walked.std(axis=1))
    singly = [regressor.estimate(point[None])[0] for point in points]
    assert singly == regressor.estimate(points).tolist()


@pytest.mark.parametrize(("width", "least"), [(2, 0.95), (50, 0.5)])
def test_it_learns_and_its_leaves_relearn(width, least):
    (points, targets), (unseen, truth) = bump(width), bump(width, seed=1)
    regressor = Regressor.grow(points, targets, seed=0)
    assert r2_score(truth, regressor.estimate(unseen)) > least
    assert r2_score(-truth, regressor.refit(points, -targets).estimate(unseen)) > least


@pytest.mark.parametrize("rows", [0, 1, 100])
def test_too_few_or_equal_rows_give_a_constant(rows):
    regressor = Regressor.grow(np.ones((rows, 3), np.float32), np.ones(rows), seed=0)
    assert regressor.estimate(bump(3)[0]).std() < 0.2


def screen(width=50):
    return Screen(3, Regressor.grow(*bump(width), seed=0), 0.5, 0.1, seed=7)


def test_a_screen_survives_as_json():
    points, keys = bump(50, seed=1)[0], np.arange(2000)
    text = json.dumps(screen().to_plain())
    sent, received = screen().forward(points, keys, 0), Screen.from_plain(json.loads(text))
    assert len(text) < 500_000
    assert received.forward(points, keys, 0).positions.tolist() == sent.positions.tolist()
    assert sent.candidate.sum() == (screen().estimate(points) > 0.5).sum()
    assert 160 < sent.uniform.sum() < 240


@pytest.mark.parametrize(
    "damage",
    [
        {"width": 1, "axes": ""},
        {"trees": 7},
        {"features": ""},
        {"leaves": "not base64"},
        {"leaves": b64encode(np.full(24 * 1024, np.nan, "<f4").tobytes()).decode()},
        {"uniform_share": 0},
        {"cutoff": "high"},
    ],
)
def test_a_damaged_screen_is_refused(damage):
    with pytest.raises(InputError, match="damaged"):
        Screen.from_plain(screen().to_plain() | damage)


def test_draws_are_uniform_and_unrelated():
    numbers = np.arange(100_000)
    streams = [draws(seed, purpose, numbers) for seed in (0, 1) for purpose in (EXPLORE, TIE)]
    streams.append(np.roll(streams[0], 1))
    assert np.abs(np.corrcoef(streams) - np.eye(5)).max() < 0.015
    assert np.abs(np.sort(streams[0]) - numbers / 100_000).max() < 0.006


@pytest.mark.parametrize(("width", "axes"), [(1, 1), (15, 2), (16, 4), (37, 5), (200, 16)])
def test_projection_is_the_product_and_the_same_for_one_row(width, axes):
    random = np.random.default_rng(width)
    points, onto = (random.normal(size=(rows, width)).astype(np.float32) for rows in (150, axes))
    found = project(points, onto)
    np.testing.assert_allclose(found, points @ onto.T, atol=1e-4)
    assert (found == np.concatenate([project(point[None], onto) for point in points])).all()


def test_draws_keep_their_values_and_a_ninth_purpose_is_not_the_next_seeds_first():
    numbers = np.arange(3)
    assert draws(7, TIE, numbers).tolist() == [
        0.39592777478076746,
        0.28794303686538647,
        0.9547824850623554,
    ]
    assert not np.isin(draws(7, 8, numbers), draws(8, EXPLORE, numbers)).any()
