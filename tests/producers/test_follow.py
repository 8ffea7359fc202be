from contextlib import closing

import pytest

from producers import follow
from tests import topics


def append(path, content):
    with path.open("ab") as file:
        file.write(content)


def drain(tail):
    found = []
    while lines := tail.read():
        found += [line.strip() for _, line in lines]
    return found


def test_partial_lines_truncation_and_rotation(tmp_path):
    path, old = tmp_path / "log", tmp_path / "log.1"
    path.write_bytes(b"one\ntw")
    with closing(follow.Tail(path)) as tail:
        assert drain(tail) == [b"one"]
        append(path, b"o\r\n")
        assert drain(tail) == [b"two"]
        path.write_bytes(b"emptied\nand then longer\n")
        assert drain(tail) == [b"emptied", b"and then longer"]
        path.rename(old)
        assert drain(tail) == []
        path.touch()
        append(old, b"late\nunfini")
        assert drain(tail) == [b"late"]
        append(old, b"shed")
        append(path, b"new\n")
        assert drain(tail) == [b"unfinished", b"new"]
        append(path, b"x" * (follow.LONGEST_LINE + 5) + b"\nafter\n")
        assert drain(tail)[-1] == b"after"


@pytest.fixture
def run(brokers, prefix):
    async def once(path, *flags):
        follow.main([str(path), "--once", "--brokers", brokers, "--prefix", prefix, *flags])
        return await topics.read_json(brokers, f"{prefix}.samples")

    return once


async def test_csv_resumes_from_its_position_and_sends_no_label(run, tmp_path, capsys):
    path, position = tmp_path / "log.csv", ("--position", str(tmp_path / "position"))
    path.write_bytes('\ufeffID,x, Label\r\n007,"1,5",cat\r\nshort\r\n8,2'.encode())
    assert await run(path, *position) == [{"id": "007", "features": {"x": "1,5"}}]
    assert "1 cells under a header of 3" in capsys.readouterr().err
    append(path, b"5,dog\r\n")
    assert (await run(path, *position))[1:] == [{"id": "8", "features": {"x": "25"}}]
    path.write_bytes(b"y,id\n" + b"3,9\n" * 20)
    assert (await run(path, *position))[2:] == [{"id": "9", "features": {"y": "3"}}] * 20


async def test_the_separator_is_the_one_in_the_header(run, tmp_path, capsys):
    (tmp_path / "log.csv").write_text('id;"x, in m";y;label\n1;2;3;cat\n')
    assert await run(tmp_path / "log.csv") == [{"id": "1", "features": {"x, in m": "2", "y": "3"}}]
    assert capsys.readouterr().out == "sent 1 samples\n"


async def test_json_lines_without_ids_get_the_same_ones_each_time(run, tmp_path):
    path = tmp_path / "log.jsonl"
    lines = ['{"x":1,"label":"a"}', "{oops", "[]", "", r'{"x":"\ud800"}', '{"x":1,"label":"a"}']
    path.write_text("\n".join([*lines, '{"id":0,"features":[2],"payload":"p","label":1}\n']))
    first = await run(path)
    assert [sample["features"] for sample in first] == [{"x": 1}, {"x": 1}, [2]]
    assert first[0]["id"] != first[1]["id"]
    assert first[2] == {"id": "0", "features": [2], "payload": "p"}
    assert await run(path) == first * 2
