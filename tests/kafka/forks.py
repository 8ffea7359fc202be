"""`confacq` in forks of a process that has imported and compiled, so that a start costs little."""

import multiprocessing
import os
import sys

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.kafka.warm"])


def _run(arguments, out, log, prelude):
    from confacq_stream.cli import main

    for stream, path in ((sys.stdout, out), (sys.stderr, log)):
        with path.open("w") as file:
            os.dup2(file.fileno(), stream.fileno())
    if prelude:
        prelude()
    main(arguments)


def fork(arguments, out, log, prelude=None):
    """A started process. `prelude` runs in it first, and must be importable."""
    log.write_text("")
    process = _context.Process(target=_run, args=(arguments, out, log, prelude), daemon=True)
    process.start()
    return process
