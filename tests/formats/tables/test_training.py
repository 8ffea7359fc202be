"""Several training files, none with labels, and columns that are kept or embedded."""

import io
import sys

import numpy as np
import pytest

from confacq_stream import InputError, read_records
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.output import write_table
from confacq_stream.formats.tables.reading import read_columns, read_rows, read_training
from confacq_stream.formats.tables.sources import text
from tests.cli.invoke import confacq
from tests.formats.files import TRAIN, log, saved, training

PLAIN = TableOptions()


def test_several_files_are_one_table(tmp_path):
    files = [saved(tmp_path, TRAIN), saved(tmp_path, '{"Label": "r", "b": 5, "A": 4}', "t.jsonl")]
    whole = training(tmp_path, TRAIN + "4,5,r\n")
    read = read_training(files, PLAIN, "standard")
    assert (read.space.fitted, read.labels) == (whole.space.fitted, whole.labels)
    assert read.values.tolist() == whole.values.tolist()


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("a,b,label\n1,2,p\nx,2,p\n", "line 3: column 'a'"),
        ("a,label\n1,p\n", "there is no column 'b'"),
        ("a,b\n1,2\n", "there is no column 'label'"),
    ],
)
def test_a_mistake_names_the_file_that_has_it(tmp_path, second, cause):
    files = [saved(tmp_path, TRAIN), saved(tmp_path, second, "second.csv")]
    with pytest.raises(InputError, match=rf"^[^,]*second\.csv: {cause}"):
        read_training(files, PLAIN, "standard", cold=True)


def test_the_flag_may_be_repeated(tmp_path):
    files = [saved(tmp_path, f"a,label\n{n},c{n}\n", f"{n}.csv") for n in (1, 9)]
    pool, out = saved(tmp_path, "a\n3\n4\n6\n7\n"), tmp_path / "out.csv"
    flags = ["--train", files[0], "--train", files[1], "--model", "logistic", "--budget", 2]
    outcome = confacq("select", pool, *flags, "--eval", pool, "--out", out, "--json")
    assert "one class" not in outcome.out  # as it would be for either file alone
    assert (
        "--eval takes one file"
        in confacq("select", pool, *flags, "--eval", pool, "--eval", pool, "--out", out, code=2).err
    )
    assert "would overwrite" in confacq("select", pool, *flags, "--out", files[1], code=2).err


@pytest.mark.parametrize("content", ["a,b\n1,10\n3,30\n", "a,b,label\n1,10,\n3,30,NA\n"])
def test_a_file_with_no_labels_gives_the_space(tmp_path, content):
    read = read_training(saved(tmp_path, content), PLAIN, "standard", cold=True)
    assert read.space.fitted == training(tmp_path, TRAIN).space.fitted
    assert (read.values.shape, read.labels) == ((0, 2), [])
    assert "gives only columns and scaling" in read.notes[-1]


def test_a_mistyped_label_column_is_no_cold_start(tmp_path):
    with pytest.raises(InputError, match="did you mean 'lable'"):
        read_training(saved(tmp_path, "a,lable\n1,p\n"), PLAIN, "standard", cold=True)


@pytest.mark.parametrize("block", [30, 10_000])
def test_a_pipes_first_rows_give_the_space_and_are_read_again(monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK", block)
    content = "a,label\n1,p\nshort\noops,p\n3,q\n5,\n" + "100,p\n" * 5000
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    space = read_columns("-", PLAIN, "standard", first=4).space
    assert [(column.name, column.centre) for column in space.fitted] == [("a", 3)]
    rows = read_rows("-", space, PLAIN)
    assert (len(rows), [fault.line for fault in rows.rejected]) == (5003, [3, 4])


def test_kept_columns_are_no_features_and_go_with_their_rows(tmp_path):
    content = "ref,a,b\n007,1,2\nbad,x,2\n8,3,4\n"
    (batch,) = log(tmp_path, content, keep=["Ref"])
    assert [batch.payload(at) for at in (0, 1)] == [{"Ref": "007"}, {"Ref": "8"}]
    record = next(read_records(tmp_path / "log.csv", keep=["ref"]))
    assert (record.features, record.payload) == ({"a": 1, "b": 2}, {"ref": "007"})
    with pytest.raises(InputError, match=r"no column 'refs'.*`keep`"):
        log(tmp_path, content, keep=["refs"])


@pytest.mark.parametrize("extension", [".csv", ".tsv", ".jsonl", ".parquet", ".xlsx"])
@pytest.mark.parametrize("beside", [{}, {"label": [None] * 4}])
def test_raw_text_is_embedded_and_kept(tmp_path, extension, beside):
    texts = ["my id card is lost", 'no "text", at\nall', "where is my id card", "1,5"]
    options = TableOptions(embed=["text"], embedder="hashing")
    write_table(train := tmp_path / "train.csv", {"text": texts, "label": list("pqpq")})
    write_table(pool := tmp_path / f"pool{extension}", {"text": texts} | beside)
    read = read_training(train, options, "standard")
    rows = read_rows(pool, read.space, options)
    np.testing.assert_array_equal(rows.values, read.values)
    assert read.texts == {"text": texts}
    assert [rows.payload(at) for at in range(4)] == [{"text": text} for text in texts]
    sent = [(record.features, record.payload) for record in read_records(pool, options)]
    assert sent == [({"text": text}, {"text": text}) for text in texts]


def test_bad_probabilities_reject_their_row(tmp_path):
    options = TableOptions(probabilities="p_")
    space = training(tmp_path, TRAIN, probabilities="p_").space
    content = "p_q,a,b,p_p\n0.25,1,2,0.75\n,1,2,1\nx,1,2,1\n3,1,2,-2\n"
    rows = read_rows(saved(tmp_path, content), space, options)
    other = saved(tmp_path, "a,b,p_p,p_q,p_new\n1,2,0,0,1\n", "other.csv")
    wider = read_training(tmp_path / "train.csv", options, "none", beside=[other]).space
    assert set(wider.remote_classes) == {"p", "q", "new"}
    assert rows.features(0) == {"a": 1, "b": 2, "p_p": 0.75, "p_q": 0.25}
    assert [fault.line for fault in rows.rejected] == [3, 4, 5]
