"""A flag that a message advises must be one that the command takes."""

import re
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from confacq_stream.cli import main
from tests.cli.invoke import confacq


def table(header, line):
    return "\n".join([header, *(line.format(n=n, odd=n % 2) for n in range(30))]).encode()


AWKWARD = {
    "list.jsonl": table("", '{{"id": {n}, "a": {n}.5, "label": "c{odd}", "tags": ["x", "y"]}}'),
    "beside.jsonl": table("", '{{"id": {n}, "features": [1, {odd}], "b": 2, "label": "c{odd}"}}'),
    "free.csv": table("id,a,label", "{n},these are the words of row {n},c{odd}"),
    "decimal.csv": table("id;a;label", "{n};1,23{odd};c{odd}"),
    "dates.csv": table("id,a,label", "{n},01/02/20{odd}0,c{odd}"),
    "keys.csv": table("key,b,kind", "k{n},{odd},c{odd}"),
    "unnamed.csv": table("", "{n},{odd},1.5,2"),
    "minus.csv": table("id,a,label", "{n},0.5,-1") + b"\n40,1,0\n41,2,1",
    "latin.csv": b"id,a,label\n1,2,caf\xe9\n",
}
OUT = ("--out", "out.csv")
TRAIN = ("--train", "good.csv", "--model", "naive-bayes")
COMMANDS = {
    "label": ("label", "FILE", "--state", "state"),
    "select": ("select", "FILE", *TRAIN, "--budget", 1, *OUT),
    "score": ("score", "good.csv", "--train", "FILE", "--model", "naive-bayes", *OUT),
    "shift": ("shift", "FILE", "good.csv", "--permutations", 9),
    "coreset": ("coreset", "FILE", "--size", 2, *OUT),
    "export": ("export", "--what", "suspects", "--train", "FILE", "--model", "naive-bayes", *OUT),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_in_a_message_exists_in_that_command(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("good.csv").write_bytes(table("id,a,label", "{n},{n}.{odd},c{odd}"))
    if name == "label":
        confacq("select", "good.csv", *TRAIN, "--budget", 9, "--state", "state", *OUT)
    command = main.get_command(click.Context(main), name)
    own = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    advised = set()
    for file, content in AWKWARD.items():
        Path(file).write_bytes(content)
        words = [file if word == "FILE" else str(word) for word in COMMANDS[name]]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code in (0, 2), result.stderr
        assert "`" not in result.stderr  # a setting that has no flag here
        advised |= set(re.findall(r"--[a-z][a-z-]*", result.stderr))
    assert advised
    assert advised <= own
