"""What all commands share, tried on a command that prints the settings it was given."""

import errno
import io
import logging
import os
import re
import subprocess
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path

import click
import numpy as np
import pytest

import confacq_stream.cli.replay
from confacq_stream import InputError
from confacq_stream.books.settings import Settings
from confacq_stream.cli import COMMANDS
from confacq_stream.cli._command import command
from confacq_stream.cli._options import settings_options
from confacq_stream.cli._output import emit, facts, progress, say
from confacq_stream.formats.tables.options import TableOptions
from tests.cli.invoke import confacq

CONFIG_V1 = Path(__file__).parent / "data" / "config-v1.toml"
LESS_DATA = "give fewer rows or columns, or more memory"
MODULE = [sys.executable, "-m", "confacq_stream"]


@pytest.fixture
def as_replay(monkeypatch):
    """Put a function in the place of `replay`."""

    def install(function):
        function.__name__ = "replay"
        made = command("confacq replay")(function)
        monkeypatch.setattr(confacq_stream.cli.replay, "replay", made)

    return install


@pytest.fixture
def given(as_replay):
    @as_replay
    @settings_options(Settings, "settings", "Buying")
    @settings_options(TableOptions, "reading", "Reading")
    def _(settings, reading):
        settings.build(horizon=100)
        emit(settings.values | reading.values, "")

    return lambda *arguments, **how: confacq("replay", "--json", *arguments, **how)


def test_flags_win_then_variables_then_the_config(given, tmp_path):
    config = tmp_path / "c.toml"
    config.write_text("budget = 1\nseed = 1\ndelta-b = 1\ngrow-eval = true")
    env = {"CONFACQ_CONFIG": str(config), "CONFACQ_BUDGET": "2", "CONFACQ_SEED": "2"}
    result = given("--budget", 3, "--no-grow-eval", env=env).json
    assert result == {"budget": 3, "seed": 2, "delta_b": 1, "grow_eval": False}


def test_a_version_1_config_is_read(given):
    assert given("--config", CONFIG_V1).json == {
        "budget": 12,
        "delta_b": 10,
        "refit_every": 0,
        "explore": 0.2,
        "grow_eval": True,
        "ignore": ["taken at", "operator"],
    }


def test_a_retired_choice_opens_in_a_config_or_a_variable_but_is_no_flag(given, tmp_path):
    (tmp_path / "c.toml").write_text('budget = 5\npolicy = "cip"')
    assert given("--config", tmp_path / "c.toml").json == {"budget": 5}
    assert given("--budget", 5, env={"CONFACQ_POLICY": "cip"}).json == {"budget": 5}
    error = given("--budget", 5, "--policy", "cip", code=2).err
    assert "--policy: 'cip': it must be 'margin' or 'random'" in error


def test_a_config_saved_by_notepad_is_read(given, tmp_path):
    (tmp_path / "c.toml").write_bytes(b'\xef\xbb\xbfbudget = 5\r\nignore = "taken at"\r\n')
    assert given("--config", tmp_path / "c.toml").json == {"budget": 5, "ignore": ["taken at"]}


def test_a_variable_lists_values_between_commas(given):
    result = given("--budget", 1, env={"CONFACQ_IGNORE": "taken at,operator"}).json
    assert result["ignore"] == ["taken at", "operator"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"budgte = 3", "no command has a setting 'budgte'; did you mean 'budget'?"),
        (b"[replya]", "there is no command 'replya'; did you mean 'replay'?"),
        (b"[shift]\nbudget = 3", "shift has no setting 'budget'"),
        (b"budget = true", "Invalid value for budget in "),
        (b"budget = [1, 2]", "budget takes one value"),
        (b"budget = 1\nexplore = nan", "Invalid value for explore in "),
        (b"version = 2", "has version 2"),
        (b"budget: 3", "is not TOML"),
        ("budget = 3".encode("utf-16"), "is not TOML in UTF-8"),
    ],
)
def test_a_bad_config_is_one_message(given, tmp_path, text, message):
    (tmp_path / "c.toml").write_bytes(text)
    [line] = given("--config", tmp_path / "c.toml", code=2).err.splitlines()
    assert message in line
    assert "c.toml" in line


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        ([], {}, "Missing option --budget"),
        (["--budgte", 1], {}, "Did you mean '--budget'?"),
        (["--budget", 1, "--delta-b", 0], {}, "--delta-b: '0'"),
        (["--budget", 1], {"CONFACQ_DELTA_B": "x"}, "CONFACQ_DELTA_B: 'x'"),
        (["--budget", 1, "--scorer", "fast"], {}, "'verified', 'da' or 'exact'"),
        (["--budget", 1, "--per", "soon"], {}, "--per: 'soon': expected a duration"),
        (["--budget", 1, "--per", "1d"], {}, "--horizon or --per"),
        (["--config", "absent.toml"], {}, "absent.toml: No such file"),
    ],
)
def test_a_bad_setting_is_named_as_it_was_given(given, arguments, env, message):
    [line] = given(*arguments, env=env, code=2).err.splitlines()
    assert message in line


def test_a_mistyped_command_gets_a_suggestion():
    assert "Did you mean 'replay'?" in confacq("reply", code=2).err


@pytest.mark.parametrize(
    ("error", "code", "shown"),
    [
        (InputError("no column \x1b[2J"), 2, "Error: no column \\x1b[2J\n"),
        (InputError("`json`, `other`"), 2, "Error: --json, `other`\n"),
        (InputError("add `ignore=['a b', 'c']`"), 2, "Error: add --ignore 'a b' --ignore c\n"),
        (InputError(r"no id `a='\x'`"), 2, "Error: no id `a='\\x'`\n"),
        (PermissionError(errno.EACCES, "Denied", "a.csv"), 2, "Error: a.csv: Denied\n"),
        (OSError(errno.ENOSPC, "Disk full", "a.csv"), 1, "Error: a.csv: Disk full\n"),
        (click.ClickException("no broker"), 1, "Error: no broker\n"),
        (MemoryError("5 GiB"), 1, f"Error: there is not enough memory (5 GiB); {LESS_DATA}\n"),
        (KeyboardInterrupt(), 1, "\n"),
    ],
)
def test_failures_become_exit_codes(as_replay, error, code, shown):
    @as_replay
    def _():
        raise error

    outcome = confacq("replay", code=code)
    assert (outcome.out, outcome.err) == ("", shown)


def test_a_bug_keeps_its_traceback(as_replay):
    as_replay(lambda: 1 / 0)
    assert "ZeroDivisionError" in confacq("replay", code=1).err


@pytest.mark.filterwarnings("always")
def test_only_the_result_is_on_stdout_and_it_is_strict_json(as_replay):
    @as_replay
    def _():
        with progress("Working", 2) as advance:
            advance(1)
            for _ in range(2):
                warnings.warn("from a library", stacklevel=1)
            logging.getLogger("confacq_stream").warning("row \x07")
            chatty = logging.getLogger("chatty")
            chatty.setLevel(logging.INFO)
            chatty.info("connected")
        emit({"a": np.array([1, np.nan]), "b": {3: np.inf}, "c": np.int64(2)}, "")

    outcome = confacq("replay", "--json")
    assert outcome.out == '{"a": [1.0, null], "b": {"3": null}, "c": 2}\n'
    assert outcome.err == "Warning: from a library\nrow \\x07\n"


def test_users_text_stays_text(as_replay):
    text = facts({"id": "[bold]a\x1b]0;b\x07\nspent 0\u202e\x9b é"})
    as_replay(lambda: emit({}, text))
    assert confacq("replay").out == "id  [bold]a\\x1b]0;b\\x07\\nspent 0\\u202e\\x9b é\n"


def test_progress_shows_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = os.openpty()
    with os.fdopen(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        with progress("[red]Working", 4) as advance:
            advance(3)
        print("end", file=stream, flush=True)
        shown = b""
        while b"end" not in shown:  # a terminal passes its text on in pieces
            shown += os.read(screen, 65536)
    os.close(screen)
    assert b"[red]Working" in shown


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run([*MODULE, "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (1, b"")


def test_a_caller_can_catch_the_output_in_a_string():
    with redirect_stdout(io.StringIO()) as caught:
        say("café")
    assert caught.getvalue() == "café\n"


def test_version():
    assert confacq("--version").out.startswith("confacq 0.")


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example(name):
    assert name in confacq("--help").out
    example = confacq(name, "--help").out.partition("Example:")[2].partition("Options:")[0]
    assert f"confacq {name}" in example


def test_help_starts_with_the_few_flags_that_most_runs_need():
    first, _, rest = confacq("replay", "--help").out.partition("Options:")
    flags = re.findall(r"(?m)^  (--[\w-]+)", first.partition("Most runs")[2])
    assert {"--train", "--budget", "--state"} <= set(flags)
    assert len(flags) < 15
    assert "  --delta-b" in rest
    assert "\n  --budget" not in rest


def test_help_imports_nothing_heavy():
    modules = ", ".join(f"confacq_stream.cli.{name}".replace("-", "_") for name in COMMANDS)
    heavy = "{'numpy', 'polars', 'aiokafka', 'rich', 'jinja2'}"
    script = f"import sys, {modules}; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
