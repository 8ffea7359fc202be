"""compose.yaml's own commands and broker settings, run without containers."""

import ast
import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import confacq_stream
from tests.broker import free_port
from tests.kafka.daemons import Setup

ROOT = Path(__file__).parent.parent
ADDRESSES = {"listeners", "advertised.listeners", "controller.quorum.voters", "log.dirs"}


@pytest.fixture(scope="module")
def services():
    clients = [
        each for each in (["docker", "compose"], ["docker-compose"]) if shutil.which(each[0])
    ]
    for client in clients:
        if subprocess.run([*client, "version"], capture_output=True).returncode == 0:
            command = [*client, "--file", ROOT / "compose.yaml", "config", "--format", "json"]
            return json.loads(subprocess.check_output(command))["services"]
    lack = "the Docker Compose client is not installed"
    return pytest.fail(lack) if os.environ.get("CI") == "true" else pytest.skip(lack)


async def test_the_services_buy_and_label_the_whole_budget(services, new_broker, tmp_path):
    variables = services["kafka"]["environment"].items()
    properties = {name[len("KAFKA_") :].lower().replace("_", "."): text for name, text in variables}
    address = services["daemon"]["environment"]["CONFACQ_BROKERS"]
    assert f"PLAINTEXT://{address}" in properties["advertised.listeners"].split(",")
    properties = {name: properties[name] for name in properties.keys() - ADDRESSES}
    with ExitStack() as stack:
        broker = stack.enter_context(
            new_broker(listeners={"HOST": "PLAINTEXT"}, properties=properties)
        )
        here = {
            "CONFACQ_BROKERS": broker.address,
            "CONFACQ_METRICS_HOST": "127.0.0.1",
            "CONFACQ_METRICS_PORT": str(free_port()),
            "PYTHONPATH": str(ROOT),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }

        def start(name, command=None):
            env = os.environ | services[name]["environment"] | here
            process = subprocess.Popen(command or services[name]["command"], cwd=tmp_path, env=env)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        assert start("files").wait() == 0
        daemon, oracle, producer = map(start, ("daemon", "oracle", "producer"))

        def check():
            assert (daemon.poll(), oracle.poll(), producer.poll() or None) == (None, None, None)

        setup = Setup(None, broker.address, "demo", tmp_path / "state", {})
        setup.check = check
        status = await setup.reaches(lambda s: s["seen"] == s["settings"]["horizon"], pending=0)
        assert 98 <= status["labelled"] == status["spent"] <= 100
        assert status["refits"] > 0
        assert status["rejected"] == 0
        assert start("daemon", services["daemon"]["healthcheck"]["test"][1:]).wait() == 0
        daemon.terminate()
        assert (daemon.wait(), producer.wait()) == (0, 0)


def test_the_image_is_built_from_files_in_its_context_and_drops_root():
    steps = [line.split() for line in (ROOT / "Dockerfile").read_text().splitlines() if line]
    sources = {source for step in steps if step[0] == "COPY" for source in step[1:-1]}
    kept = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"}
    assert sources == kept
    assert all((ROOT / source).exists() for source in sources)
    assert int([step[1] for step in steps if step[0] == "USER"][-1]) > 0


def test_producers_and_consumers_use_public_names_alone():
    programs = [*ROOT.glob("producers/*.py"), *ROOT.glob("consumers/*.py")]
    nodes = [node for path in programs for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    ours = [node for node in imports if "confacq_stream" in ast.unparse(node)]
    assert {getattr(node, "module", None) for node in ours} == {"confacq_stream"}
    assert {name.name for node in ours for name in node.names} <= set(confacq_stream.__all__)
