"""Call the command line in this process."""

import json
from dataclasses import dataclass

from click.testing import CliRunner

from confacq_stream.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def confacq(*arguments, stdin=None, env=None, code=0):
    """Run a command and check its exit code. The user's mistake must not show a traceback."""
    result = CliRunner().invoke(main, list(map(str, arguments)), stdin, env, catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    assert code != 2 or "Traceback" not in result.stderr
    return Outcome(result.exit_code, result.stdout, result.stderr)
