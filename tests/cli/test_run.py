import json
import logging
import socket

import pytest

from confacq_stream.cli._logs import service_log
from confacq_stream.cli._output import logs_on_stderr
from tests.broker import free_port
from tests.cli.invoke import confacq

LOGIN = "--horizon 9 --sasl-mechanism PLAIN --sasl-username ann"


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CONFACQ_SASL_PASSWORD", raising=False)
    (tmp_path / "train.csv").write_text("x,label\n1,a\n2,b\n")

    def refusal(flags):
        place = f"--brokers 127.0.0.1:{free_port()} --prefix p --state state"
        outcome = confacq(*f"run {place} --train train.csv --budget 5 {flags}".split(), code=2)
        assert not (tmp_path / "state").exists()
        return outcome.err

    return refusal


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "horizon"),
        ("--horizon 9 --brokers nowhere", "HOST:PORT"),
        ("--horizon 9 --prefix a/b", "--prefix"),
        ("--horizon 9 --dead-topic p.samples", "p.samples is named for two uses"),
        ("--horizon 9 --from yesterday", "--from"),
        ("--horizon 9 --tls-ca absent.pem", "--tls-ca"),
        ("--horizon 9 --tls-ca train.csv", "not a PEM certificate"),
        ("--horizon 9 --tls-cert train.csv", "cannot load --tls-cert"),
        ("--horizon 9 --sasl-mechanism PLAIN", "--sasl-username"),
        (LOGIN, "CONFACQ_SASL_PASSWORD"),
        (f"{LOGIN} --sasl-password hunter2", "No such option"),
        (f"{LOGIN} --sasl-password-file hunter2", "cannot be read"),
    ],
)
def test_a_bad_setting_is_one_message(refusal, flags, words):
    (line,) = refusal(flags).splitlines()
    assert words in line
    assert "hunter2" not in line


def test_a_metrics_port_in_use_is_named(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"metrics on 127.0.0.1:{port}" in refusal(f"--horizon 9 --metrics-port {port}")


@pytest.mark.parametrize("form", ["text", "json"])
def test_users_text_cannot_forge_a_line_of_the_log(form, capsys):
    text = "id\n2030 error \x1b[2J"
    with logs_on_stderr(), service_log(form):
        logging.getLogger("confacq_stream.runtime").info("%s", text, extra={"event": "refused"})
    (line,) = capsys.readouterr().err.splitlines()
    if form == "json":
        assert json.loads(line).items() >= {"event": "refused", "message": text}.items()
    else:
        assert line.endswith(r"id\n2030 error \x1b[2J")
