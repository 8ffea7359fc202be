"""Nested records and typed columns, in JSON and Parquet alike."""

import json
import math
import uuid
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from confacq_stream import InputError, read_records
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import read_batches, read_rows, read_training
from tests.formats.files import TRAIN, good, training


@pytest.fixture(params=["t.jsonl", "slow.jsonl", "t.json", "t.parquet"])
def written(request, tmp_path):
    def write(records):
        path = tmp_path / request.param
        if path.suffix == ".parquet":
            pl.DataFrame(records, infer_schema_length=None).write_parquet(path)
        elif path.suffix == ".json":
            path.write_text(json.dumps(records))
        else:  # an empty line sends a block the slow way
            path.write_text("\n".join(map(json.dumps, records)) + "\n\n" * ("slow" in path.name))
        return path

    return write


def fitted(path, **options):
    return read_training(path, TableOptions(**options), "standard")


def test_objects_and_lists_get_dotted_names(written):
    records = [
        {"a": n, "geo": {"lat": n + 0.5, "at": {"x": -n}}, "v": [n, 2 * n], "label": "pq"[n % 2]}
        for n in (1, 2)
    ]
    path = written(records)
    read = fitted(path)
    assert read.space.columns == ("a", "geo.lat", "geo.at.x", "v.0", "v.1")
    assert read.values.tolist() == [[1, 1.5, -1, 1, 2], [2, 2.5, -2, 2, 4]]
    assert read_rows(path, read.space, TableOptions()).values.tolist() == read.values.tolist()
    assert fitted(path, ignore=["v", "geo.at"]).space.columns == ("a", "geo.lat")


def test_nested_records_match_a_flat_training_file(tmp_path, written, caplog):
    space = training(tmp_path, "a,geo.lat,label\n1,2,p\n").space
    records = [{"a": 1, "geo": {"lat": 2}, "tags": [1]}, {"a": 3, "geo": None, "tags": [1, 2]}]
    rows = read_rows(written(records), space, TableOptions())
    np.testing.assert_array_equal(rows.values, [[1, 2], [3, math.nan]])
    assert "training lacks them: 'tags.0'" in caplog.text


@pytest.mark.parametrize("odd", [[1.0], [1.0, 2.0, 3.0], None])
def test_a_list_of_another_length_is_rejected_alone(written, odd):
    records = [{"v": v, "label": "p"} for v in (odd, [1.0, 2.0], [3.0, 4.0])]
    space = fitted(written(records[1:])).space
    rows = read_rows(path := written(records), space, TableOptions())
    assert (rows.rows.tolist(), rows.values.tolist()) == ([1, 2], [[1, 2], [3, 4]])
    assert rows.rejected[0].cause.startswith("column 'v': expected 2 numbers")
    with pytest.raises(InputError, match=r" 1: column 'v': expected 2 .*ignore=\['v'\]"):
        fitted(path)


def test_a_lone_list_matches_named_columns_in_order(tmp_path, written):
    path = written([{"embedding": [1, 10], "label": "p"}, {"embedding": [3, 30], "label": "q"}])
    flat = training(tmp_path, TRAIN)
    for space, pool in (flat.space, path), (fitted(path).space, tmp_path / "train.csv"):
        assert read_rows(pool, space, TableOptions()).values.tolist() == flat.values.tolist()


def test_a_column_beside_features_is_named_and_can_be_used(written, caplog):
    path = written([{"features": [n, -n], "age": 30 + n, "label": "pq"[n]} for n in (0, 1)])
    read = fitted(path)
    assert read.values.tolist() == [[0, 0], [1, -1]]
    assert "not used: 'age'; `features_at='.'` uses them" in read.notes[0]
    read_rows(path, read.space, TableOptions())
    assert "not used: 'age'" in caplog.text
    assert fitted(path, features_at=".").values.tolist() == [[0, 0, 30], [1, -1, 31]]
    assert not fitted(path, ignore=["age"]).notes


@pytest.mark.parametrize("id_at", [None, "source.key", "payload.after.id"])
def test_an_envelope_is_read_by_its_paths(tmp_path, written, id_at):
    options = {"features_at": "payload.after", "id_at": id_at, "keep": ["note"]}
    space = training(tmp_path, "id,a,b,label\nk,1,2,p\n", **options).space
    after = [{"id": f"k{n}", "b": n, "a": 5, "note": "hi", "label": "q", "ts": n} for n in (1, 2)]
    records = [{"source": {"key": row["id"]}, "payload": {"after": row}} for row in after]
    (batch,) = read_batches(written(records), space, TableOptions(**options), "ts")
    assert good([batch]) == [("k1", 0, [5, 1]), ("k2", 1, [5, 2])]
    assert (batch.label(0), batch.payload(0), batch.times[1]) == ("q", {"note": "hi"}, 2)


def test_a_path_that_leads_nowhere(tmp_path, written):
    space = training(tmp_path, "a,label\n1,p\n").space
    path = written([{"after": {"a": 1}}, {"after": {"a": 2}}])
    with pytest.raises(InputError, match=r"no column 'key'.*`id_at`"):
        read_rows(path, space, TableOptions(features_at="after", id_at="key"))
    with pytest.raises(InputError, match=r"no column 'a'; it has 'after\.a'"):
        read_rows(path, space, TableOptions(features_at="afterr"))


def test_a_models_probabilities_come_as_columns_or_an_object(tmp_path, written):
    options = TableOptions(probabilities="p_")
    space = training(tmp_path, "a,label\n1,cat\n2,dog\n", probabilities="p_").space
    for odds in {"p_cat": 0.25, "p_dog": 0.75}, {"probabilities": {"dog": 0.75, "cat": 0.25}}:
        rows = read_rows(written([{"features": [3]} | odds]), space, options)
        assert rows.values.tolist() == [[3, 0.25, 0.75]]


FAR = pl.Series([2**62, 0]).cast(pl.Datetime("ms"))
UUIDS = [uuid.UUID(int=2**127 + number).bytes for number in (1, 2)]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (pl.Series(UUIDS), "'odd' holds bytes"),
        (FAR, "'odd' has dates past the year"),
        (pl.Series([2**30, 0], dtype=pl.Int32).cast(pl.Date), "'odd' has dates past the year"),
        (pl.DataFrame({"at": FAR}).to_struct(), r"'odd\.at' has dates past the year"),
        (FAR.implode().new_from_index(0, 2), "'odd'.* not a single value"),
        (pl.Series([["a"], ["b", "c"]]), "'odd'.* not a single value"),
    ],
)
def test_a_column_that_is_no_feature_is_named_and_can_be_left_out(tmp_path, cells, cause):
    path = tmp_path / "t.parquet"
    pl.DataFrame({"a": [1, 2], "odd": cells, "label": ["p", "q"]}).write_parquet(path)
    with pytest.raises(InputError, match=f"column {cause}.*ignore="):
        fitted(path)
    for option in ("ignore", "keep"):
        read = fitted(path, **{option: ["odd"]})
        rows = read_rows(path, read.space, TableOptions(**{option: ["odd"]}))
        assert rows.values.tolist() == [[1], [2]]
    assert read_rows(path, read.space, TableOptions()).values.tolist() == [[1], [2]]


def test_logical_types_are_read_as_what_they_hold(tmp_path):
    columns = {"id": UUIDS, "price": [Decimal("1.10"), None], "label": [b"p", b"q"], "at": FAR}
    pl.DataFrame(columns).write_parquet(path := tmp_path / "t.parquet")
    first = next(read_records(path, ignore=["at"]))
    assert (first.id, first.features, first.label) == (
        str(uuid.UUID(bytes=UUIDS[0])),
        {"price": 1.1},
        "p",
    )
    (batch,) = read_batches(path, fitted(path, ignore=["at"]).space, TableOptions(), "at")
    assert (batch.times.tolist(), [fault.line for fault in batch.rejected]) == ([0], [1])


def test_an_ignored_column_may_still_have_a_role(tmp_path, written):
    path = written([{"id": "k", "v": 1, "V": 2, "at": 5, "label": "p"}])
    options = TableOptions(ignore=["id", "at", "v"])
    (batch,) = read_batches(path, training(tmp_path, "V,label\n1,p\n").space, options, "at")
    assert (good([batch]), batch.times.tolist()) == ([("k", 0, [2])], [5])


def test_a_folder_gives_its_partitions_as_columns(tmp_path):
    table = pl.DataFrame({"a": [1, 2, 3], "site": ["n/e", None, "s"], "label": ["p", "p", "q"]})
    for number, (a, site, label) in enumerate(table.rows()):
        site = site.replace("/", "%2F") if site else "__HIVE_DEFAULT_PARTITION__"
        (folder := tmp_path / f"n={number}" / f"site={site}" / f"label={label}").mkdir(parents=True)
        (folder / "part-0.json").write_text(f'{{"a": {a}}}\n' + "junk\n" * (a == 3))
    faults = []
    records = list(read_records(tmp_path, ignore=["n"], on_rejected=faults.append))
    assert [(*record.features.values(), record.label) for record in records] == table.rows()
    assert str(faults[0]).startswith("n=2/site=s/label=q/part-0.json, line 2: not JSON")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta table"):
        fitted(tmp_path)
