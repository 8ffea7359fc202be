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

COMMANDS = {
    "demo": "Try it on a bundled data set, beside buying at random.",
    "replay": "Buy from a logged stream, in its order.",
    "select": "Pick the best rows of a pool.",
    "label": "Hand in the labels of a filled-in table.",
    "label-studio": "Carry requests to Label Studio, and its answers back.",
    "run": "Buy from a Kafka topic, as a daemon.",
    "feed": "Send a file's rows to the samples topic.",
    "screen": "Pass on only the promising samples of a topic or a pool.",
    "status": "Show where a selection, a replay or a daemon stands.",
    "export": "Write out the purchases, doubtful labels, the training set or the model.",
    "explain": "Say why a sample was bought.",
    "report": "Write an HTML page about the purchases.",
    "calibrate": "Measure settings on a logged batch and write a config file.",
    "compare": "Replay a log under several policies and seeds.",
    "score": "Give the classifier's confidence in each row.",
    "shift": "Test whether two tables come from one distribution.",
    "coreset": "Draw a small weighted subset that stands for a table.",
}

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
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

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
    """Decide which labels to buy from a stream, under a hard budget."""
