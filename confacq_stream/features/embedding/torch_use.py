"""Where torch runs a model, and how it is kept repeatable and quiet."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from transformers.utils import logging

from confacq_stream._errors import InputError


def device() -> str:
    found = torch.accelerator.current_accelerator(check_available=True)
    return "cpu" if found is None else found.type


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Without the bars and tables that transformers prints, and with one message for a failure."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # These libraries' errors share no narrower base.
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(f"the embedder {name} cannot be used: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def one_thread() -> Iterator[None]:
    """Our own threads each take a batch, so a sum keeps its order however many there are."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def inferring() -> Iterator[None]:
    """For each of our threads, inside `one_thread`. Both settings belong to the thread."""
    torch.set_num_threads(1)
    with torch.inference_mode():
        yield
