"""The guide's `console` blocks, and the examples in `--help` and the reference, run in order.

They get small made-up files, a real broker and a mock LLM. Budgets are cut to suit the files, and
the built-in embedders stand in for downloaded ones. Those that need a schema registry or Label
Studio run in tests/services.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import click
import numpy as np
import openpyxl
import polars as pl
import pytest
from PIL import Image

from confacq_stream.cli import COMMANDS, main
from tests.cli.invoke import confacq
from tests.mock_llm import MockLlm
from tests.test_docs import ROOT, blocks, name_of
from tests.test_labelling_guide import GUIDE, TROUBLES, tickets

# Each of these has a test of its own, such as tests/install.sh or tests/test_compose.py.
SET_UP_ELSEWHERE = ("pip", "make", "docker", "mkdir", "sqlite3")
GUIDES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LEFT_OUT = (GUIDE.name, "reference.md", "benchmarks.md")
PAGES = [page for page in GUIDES if page.name not in LEFT_OUT and blocks(page, "console")]
MOST_BOUGHT = 50
SHEET = ("--out", "buy.xlsx")


def write_files():
    confacq("demo", "--files", ".")
    rows, rng = tickets(), np.random.default_rng(0)
    rows[:30].drop("id").write_csv("known.csv")
    rows[30:].drop("label").write_csv("tickets.csv")
    Path("classes.txt").write_text("\n".join(TROUBLES))
    Path("photos").mkdir()
    for number, colour in enumerate(rng.integers(256, size=(120, 3)).tolist()):
        Image.new("RGB", (8, 8), tuple(colour)).save(f"photos/{number}.png")
    age, region = rng.normal(40, 10, 900), rng.choice(["north", "west"], 900)
    customers = pl.DataFrame({"age": age, "region": region, "label": (age > 50).astype(int)})
    customers[:200].write_csv("last-year.csv")
    customers[200:].write_csv("customers.csv")
    return dict(rows.select("text", "label").rows())


def fill_in(path):
    book = openpyxl.load_workbook(path)
    header, *rows = book.active.iter_rows()
    column = [cell.value for cell in header].index("label")
    for number, row in enumerate(rows):
        row[column].value = row[column].value or ("dark", "light")[number % 2]
    book.save(path)


def suited(words):
    if "--budget" in words:
        at = words.index("--budget") + 1
        words[at] = str(min(int(words[at]), MOST_BOUGHT))
    if "--embed" in words or ("photos/" in words and "--resume" not in words):
        words += ["--embedder", "hashing" if "--embed" in words else "pixels"]
    return words


def start(words, running):
    """It must still be running at the end of the page, and a daemon must then stop cleanly."""
    arguments = ["-m", "confacq_stream", *words[1:]] if words[0] == "confacq" else words[1:]
    settings = os.environ | {"PYTHONPATH": str(ROOT)}
    process = subprocess.Popen(
        [sys.executable, *arguments], env=settings, stderr=subprocess.PIPE, text=True
    )

    def stop():
        was_running = process.poll() is None
        process.terminate()
        said = process.communicate()[1]
        assert was_running, said
        assert process.returncode == 0 or words[0] != "confacq", said

    running.callback(stop)
    if words[0] == "confacq":
        assert any(re.search("reading |waiting ", line) for line in process.stderr), words


def run_lines(lines, answers, request):
    code = "\n".join(lines)
    with MockLlm(answers.get) as llm, ExitStack() as running:
        code = code.replace("http://localhost:8080/v1", llm.url)
        for address in set(re.findall(r"(?:localhost|127.0.0.1):1?9092", code)):
            code = code.replace(address, request.getfixturevalue("brokers"))
        for line in code.splitlines():
            words = suited(shlex.split(line, comments=True))
            if words[0] == "export":
                for setting in words[1:]:
                    request.getfixturevalue("monkeypatch").setenv(*setting.split("="))
            elif words[0] == "python" or (words[1] in ("run", "screen") and "--out" not in words):
                start(words, running)
            elif words[0] not in SET_UP_ELSEWHERE:
                if words[1] == "label":
                    fill_in(words[2])
                confacq(*words[1:])


def lines_of(page):
    code = "\n".join(code for _, code in blocks(page, "console")).replace("\\\n", " ")
    return re.findall(r"^\$ (.*?)(?: &)?$", code, re.MULTILINE)


def help_lines(name):
    example = main.get_command(click.Context(main), name).example
    return example.replace("\\\n", " ").splitlines()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_console_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    run_lines(lines_of(page), write_files(), request)


# `demo` takes long, and has a test of its own.
@pytest.mark.parametrize("name", sorted({*COMMANDS} - {"label-studio", "demo"}))
def test_the_examples_in_a_commands_help_run(name, tmp_path, monkeypatch, request, prefix):
    monkeypatch.chdir(tmp_path)
    answers, lines = write_files(), help_lines(name)
    for path in "train.csv", "eval.csv", "log.csv":
        rows = pl.read_csv(path)[:400].with_columns(region=pl.int_range(pl.len()) % 2)
        rows.write_csv(path)
    if name in ("label", "status", "report", "shift", "explain", "export", "coreset"):
        made = "select" if name == "label" else "replay"
        confacq(*f"{made} log.csv --train train.csv --budget 50 --state state".split(), *SHEET)
        first = pl.read_excel("buy.xlsx", engine="openpyxl")["id"][0]
        lines = [line.replace("digit-0123", first) for line in lines]
    if name == "screen":
        confacq(*shlex.split(help_lines("export")[-1])[1:])
    lines = [line.replace("--prefix demo", f"--prefix {prefix}") for line in lines]
    run_lines(lines, answers, request)
