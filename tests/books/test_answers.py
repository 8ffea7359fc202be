import random
from itertools import permutations

import pytest

from confacq_stream.books.answers import Answers, Ballot, agreement
from confacq_stream.features.labels import RefusedLabel
from confacq_stream.records.purchase import Answer
from confacq_stream.store.ledger.records import Checkpoint
from tests.stream.streams import blobs


def ballot(*answers):
    cast = Ballot()
    for answer in answers:
        cast.add(*answer)
    return cast


@pytest.mark.parametrize(
    ("answers", "label", "closed"),
    [
        ([], None, False),
        ([("a", "x"), ("b", "x"), ("c", "y")], "x", True),
        ([("a", "x"), ("b", "y")], None, False),
        ([("a", "x"), ("b", "y"), ("b", "x")], "x", True),
        ([("a", "x"), ("a", "x"), ("b", "y")], None, False),
        ([("", "x"), ("", "x"), ("", "y")], "y", True),
        ([("", "x"), ("", "y"), ("", "x")], "x", True),
        ([("a", None)], None, False),
        ([("", None)], None, True),
        ([("a", "x"), ("a", None), ("", None)], "x", True),
        ([("a", "x", 1), ("a", "y", 2), ("a", "x", 1)], "y", True),
        ([("a", "x", 1), ("a", "y"), ("a", "x", 1)], "y", True),
        ([("a", "x", 1), ("a", "x", 5), ("a", "y", 3)], "x", True),
        ([("a", None, 9), ("a", "x", 1)], "x", True),
        ([("Ann", "x"), ("ann ", "y")], "y", True),
        ([("a", "x"), ("a", "/withdraw")], None, False),
        ([("", "x"), ("", "/withdraw")], None, False),
        ([("a", "x"), ("b", "y"), ("b", "/withdraw")], "x", True),
        ([("a", "/withdraw", 2), ("a", "x", 1)], None, False),
        ([("llm:m", "x")], "x", True),
        ([("llm:m", None)], None, True),
        ([("llm:m", "x"), ("", None)], "x", True),
        ([("llm:m", "x"), ("", "y")], "y", True),
        ([("a", "y"), ("llm:m", "x"), ("llm:n", "x")], "y", True),
        ([("llm:m", "x"), ("a", "x"), ("b", "y")], None, False),
        ([("", "x"), ("? sheet", "y"), ("llm:m", "y")], None, False),
    ],
)
def test_the_rule(answers, label, closed):
    assert (ballot(*answers).label, ballot(*answers).closed) == (label, closed)


def test_timed_answers_give_one_result_in_any_order_and_however_often_they_come():
    draws = random.Random(0)
    for _ in range(40):
        answers = [(draws.choice("ab"), draws.choice(["x", "y", None]), at) for at in range(5)]
        results = {
            (cast.label, cast.closed)
            for order in permutations(answers)
            for cast in [ballot(*order, *order[:2])]
        }
        assert results == {(ballot(*answers).label, ballot(*answers).closed)}


@pytest.fixture
def desk():
    world = blobs(samples=200, evaluation=50)
    engine = world.offer(world.engine(budget=5), answer=False)
    progress, purchase = Checkpoint(), engine.purchases[0]

    def take(*answer):
        """Each time from what was stored, as after a restart."""
        outcome = (
            Answers(engine, progress.answers).take(progress.answers, purchase.id, *answer).outcome
        )
        return outcome, purchase.state, purchase.label

    return engine, progress, take


def test_the_engine_follows_the_majority_and_every_answer_is_kept(desk):
    engine, progress, take = desk
    assert take(None, "dan") == ("noted", "pending", None)
    assert take("1", "ann", 10) == ("taken", "labelled", "1")
    assert take("2", "bob", 11) == ("tied", "pending", None)
    assert engine.status()["pending"] == len(engine.purchases)
    assert take("2", "cy", 12) == ("taken", "labelled", "2")
    assert take("0", "dan", 13) == ("noted", "labelled", "2")
    assert take("2.0", "cy", 12) == ("repeated", "labelled", "2")
    assert take("1", "cy", 14) == ("corrected", "labelled", "1")
    assert take("2", "cy", 12) == ("stale", "labelled", "1")
    assert [answer.label for answer in progress.answers] == [None, "1", "2", "2", "0", "1"]


def test_a_label_that_came_with_the_log_has_a_vote(desk):
    engine, _, take = desk
    engine.label(engine.purchases[0].id, "0")
    assert take("1", "ann") == ("tied", "pending", None)
    assert take("0", "bob") == ("taken", "labelled", "0")


def test_a_tie_reopens_a_skipped_request(desk):
    _, _, take = desk
    assert take(None) == ("taken", "skipped", None)
    assert take("1", "ann") == ("taken", "labelled", "1")
    assert take("2", "bob") == ("tied", "pending", None)


def test_a_refused_label_changes_nothing(desk):
    _, progress, take = desk
    with pytest.raises(RefusedLabel):
        take('["1", "2"]', "ann")
    assert progress.answers == []


def test_alpha_is_that_of_krippendorffs_worked_example():
    """Four observers and twelve units, from "Computing Krippendorff's Alpha-Reliability"."""
    rows = {"A": "123321412...", "B": "1233224125.3", "C": ".3332342251.", "D": "12332441251."}
    answers = [
        Answer(unit, name, value, None)
        for name, values in rows.items()
        for unit, value in enumerate(values)
        if value != "."
    ]
    found = agreement(answers)
    assert found["alpha"] == pytest.approx(0.743, abs=5e-4)
    assert (found["shared"], found["tied"], found["annotators"]["A"]["labelled"]) == (11, 1, 9)


def test_agreement_needs_names_and_shared_requests():
    assert agreement([Answer(0, "", "x", None)]) is None
    alone = agreement([Answer(0, "a", "x", None), Answer(0, "b", None, None)])
    assert (alone["agreement"], alone["alpha"], alone["annotators"]["b"]["skipped"]) == (
        None,
        None,
        1,
    )
