"""Arguments in, text out.

Command NAME is the function NAME in the module NAME. Those modules import numpy and all that is
heavier inside the function, so that help and mistakes in flags are answered at once.
"""

import errno
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import click

from confacq_stream._collector import rare_collections
from confacq_stream._errors import InputError
from confacq_stream.cli._output import logs_on_stderr, note

JOBS = {
    "Choose what to label": {
        "demo": "Try it on a bundled data set, beside buying at random.",
        "select": "Pick the rows of a file that are most worth labelling.",
        "replay": "Decide on the rows of a log one by one, in their order.",
        "run": "Decide on the samples of a Kafka topic, as a daemon.",
    },
    "Hand in labels": {
        "label": "Hand in the labels of a filled-in table.",
        "label-studio": "Carry requests to Label Studio, and its answers back.",
    },
    "See how good the model is": {
        "status": "Show the spend, the model's quality, and what has changed.",
        "report": "Write the same, and more, as an HTML page.",
        "shift": "Name the columns in which two tables differ.",
        "explain": "Say why a sample was bought.",
    },
    "Use the model": {
        "score": "Predict each row, with the chance that it is right.",
        "export": "Write out the model, the labels or the training set.",
    },
    "Tune and scale": {
        "compare": "Replay a log under several ways of buying.",
        "calibrate": "Measure settings on a log and write a config file.",
        "feed": "Send a file's rows to the samples topic.",
        "screen": "Pass on only the promising samples of a topic or a pool.",
        "coreset": "Draw a small weighted subset that stands for a table.",
    },
}
COMMANDS = {name: text for commands in JOBS.values() for name, text in commands.items()}

_BAD_PATH = {errno.ENOENT, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG}
_BAD_PATH |= {errno.ELOOP, errno.EACCES, errno.EPERM, errno.EROFS}


class _Confacq(click.Group):
    """Loads a command only when it is called, and turns each failure into an exit code."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise click.exceptions.NoSuchCommand(cmd_name, possibilities=COMMANDS)
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(import_module(f"{__name__}.{name}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for job, commands in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])

    def main(self, args: Sequence[str] | None = None, *_: Any, **__: Any) -> NoReturn:
        try:
            with logs_on_stderr(), rare_collections():
                code = super().main(args, "confacq", standalone_mode=False)
        except click.Abort:  # Ctrl-C. click itself ends quietly on a closed pipe.
            code = 1
        except Exception as error:
            message, code = _explained(error)
            note(message)
        sys.exit(code)


def _explained(error: Exception) -> tuple[str, int]:
    match error:
        case click.exceptions.NoArgsIsHelpError():
            return error.format_message(), 2
        case click.ClickException():
            return f"Error: {error.format_message()}", error.exit_code
        case InputError():
            return f"Error: {error}", 2
        case OSError():
            cause = f"{error.filename}: {error.strerror}" if error.filename else error
            return f"Error: {cause}", 2 if error.errno in _BAD_PATH else 1
    return "".join(traceback.format_exception(error)).rstrip(), 1


@click.group(
    cls=_Confacq,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with 'confacq demo'. 'confacq COMMAND --help' has flags and an example.",
)
@click.version_option(package_name="confacq-stream", message="confacq %(version)s")
def main() -> None:
    """Decide which labels to buy under a hard budget, and know how good the model is."""
