"""Quotes that are text, in files that were written with no quoting."""

import pytest

from confacq_stream import read_records
from tests.formats.files import saved


def texts_of(folder, texts, separator):
    lines = [f"t{n}{separator}{text}\n" for n, text in enumerate(texts)]
    path = saved(folder, f"id{separator}text\n{''.join(lines)}")
    return [record.features["text"] for record in read_records(path, text=["text"])]


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("between", [0, 1, 5])
def test_two_stray_quotes_swallow_no_row(tmp_path, separator, between):
    texts = ["first", '"urgent it says', *["plain"] * between, 'a screen of 5"', "last"]
    assert texts_of(tmp_path, texts, separator) == texts


def test_one_stray_quote_between_tabs_is_text(tmp_path):
    texts = ["first", '"urgent it says', "last"]
    assert texts_of(tmp_path, texts, "\t") == texts


@pytest.mark.parametrize("separator", ["\t", ","])
def test_a_quoted_cell_may_still_have_line_breaks(tmp_path, separator):
    letter = "Hello\nDear Ann, hello\nRegards, Bob"
    assert texts_of(tmp_path, ["first", f'"{letter}"'], separator) == ["first", letter]
