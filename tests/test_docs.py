"""The docs' examples run, name only flags that exist, and link only to files that exist.

A page's `python` and `sh` blocks run in order in one empty folder. Its `console` blocks need a
broker or data, and the guide's run in test_console_examples.py.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from confacq_stream.cli import COMMANDS, main
from docs.make_reference import PAGE, reference
from tests.cli.invoke import confacq

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language in languages]


def name_of(page):
    return str(page.relative_to(ROOT))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def run_shell(code):
    lines = code.replace("\\\n", " ").strip().splitlines()
    if all(re.fullmatch(r"confacq [^|<>&;$*]*", line) for line in lines):
        # Nothing here needs a shell, and each new interpreter would cost seconds.
        for line in lines:
            confacq(*shlex.split(line, comments=True)[1:])
    else:
        subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python", "sh")], ids=name_of)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {"__name__": "__main__"}
    for language, code in blocks(page, "python", "sh"):
        if language == "python":
            exec(compile(code, name_of(page), "exec"), names)
        else:
            run_shell(code)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_and_flags_exist(page):
    code = "\n".join(code for _, code in blocks(page, "console")).replace("\\\n", " ")
    for name, arguments in re.findall(r"(?:^|\s|/)confacq ([a-z][a-z-]*)([^|&;#\n]*)", code):
        assert name in COMMANDS
        command = main.get_command(click.Context(main), name)
        flags = {flag for param in command.params for flag in param.opts + param.secondary_opts}
        assert set(re.findall(r"(?<=\s)--[a-z-]+", arguments)) <= flags | {"--help"}, name


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_block_of_figures_is_empty(page):
    assert re.findall(r"<!-- (\S+) -->\s*<!-- /", page.read_text("utf-8")) == []


def test_the_reference_is_current():
    assert PAGE.read_text("utf-8") == reference(), "run `make reference`"
