import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from confacq_stream.bias import shift_test
from tests.cli.invoke import confacq


def write(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize(("flag", "prepare"), [("standard", scale), ("none", np.asarray)])
def test_it_tests_the_features_alone_whatever_their_order(tmp_path, flag, prepare):
    x, y = load_wine(return_X_y=True)
    frame = pl.DataFrame(x).with_columns(label=y, id=np.arange(len(y)))
    frame[:70].write_csv(tmp_path / "a.csv")
    frame[70:].select(frame.columns[::-1]).drop("label").write_parquet(tmp_path / "b.parquet")
    expected = shift_test(prepare(x)[:70], prepare(x)[70:])
    for files in (("a.csv", "b.parquet"), ("b.parquet", "a.csv")):
        paths = [tmp_path / name for name in files]
        result = confacq("shift", *paths, "--scale", flag, "--json").json
        assert result["mmd2"] == pytest.approx(expected.mmd2, rel=1e-5)
        assert (result["p_value"], result["features"]) == (0.001, 13)


def test_labels_and_ids_that_differ_are_no_shift(tmp_path):
    first = write(
        tmp_path / "a.csv", "id,x,label\n" + "".join(f"{i},{i % 7},a\n" for i in range(40))
    )
    second = write(
        tmp_path / "b.csv", "id,x,label\n" + "".join(f"{i},{i % 7},\n" for i in range(900, 940))
    )
    assert "no difference is shown" in confacq("shift", first, second).out


def test_a_category_that_only_the_second_file_has_is_a_shift(tmp_path):
    first = write(tmp_path / "a.csv", "colour\n" + "red\nblue\n" * 20)
    second = write(tmp_path / "b.csv", "colour\n" + "red\ngreen\n" * 20)
    assert "they differ" in confacq("shift", first, second).out


def test_two_different_constants_differ(tmp_path):
    first = write(tmp_path / "a.csv", "x,y\n" + "1,1\n" * 20)
    second = write(tmp_path / "b.csv", "x,y\n" + "1,2\n" * 20)
    result = confacq("shift", first, second, "--json").json
    assert result["mmd2"] == pytest.approx(2 - 2 * np.exp(-0.5))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("x,y\n1,2\n3,5\n", "x,y\n1,2\n", "b.csv needs at least 2 rows"),
        ("x,y\n1,2\n3,5\n", "x,y\n", "b.csv needs at least 2 rows"),
        ("x,y\n", "x,y\n1,2\n3,5\n", "no rows"),
        ("x,y\n1,2\n1,2\n", "x,y\n1,2\n1,2\n", "nothing to compare"),
        ("x,y\n1,2\n3,5\n", "x,z\n1,2\n3,5\n", "a.csv has columns that"),
        ("x,y\n1,2\n3,5\n", "x,y,z\n1,2,3\n3,5,8\n", "b.csv has columns that"),
        ("x,y\n1,2\n3,5\n", "x,y\n1,2\n3,inf\n", "line 3"),
    ],
)
def test_unusable_files_are_explained(tmp_path, first, second, message):
    files = write(tmp_path / "a.csv", first), write(tmp_path / "b.csv", second)
    assert message in confacq("shift", *files, code=2).err


def test_a_mistyped_label_column_is_not_compared_as_a_feature(tmp_path):
    file = write(tmp_path / "a.csv", "x,species\n1,a\n2,b\n4,a\n")
    assert confacq("shift", file, file, "--label", "species", "--json").json["features"] == 1
    assert "species" in confacq("shift", file, file, "--label", "specis", code=2).err
