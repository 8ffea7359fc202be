"""Tiny synthetic tables for the tests of a state's settings and labels."""

from pathlib import Path

import numpy as np
import polars as pl

from confacq_stream.store.ledger.view import LedgerView

TRAINED = ("--train", "train.csv", "--model", "naive-bayes")
EMBEDDED = ("--embed", "text", "--embedder", "hashing")


def rows(count, seed):
    """Ids from 1, whatever the seed, and a label that the first feature settles."""
    values = np.random.default_rng(seed).normal(size=(count, 2)).round(3)
    return pl.DataFrame(values, ["a", "b"], orient="row").with_columns(
        id=pl.int_range(1, count + 1).cast(pl.String),
        label=pl.when(pl.col("a") > 0).then(pl.lit("high")).otherwise(pl.lit("low")),
    )


def read(path):
    return pl.read_csv(path, infer_schema=False)


def held(column="label", state="state"):
    """A field of each purchase, by its id."""
    with LedgerView.open(Path(state)) as ledger:
        return dict(zip(*ledger.purchase_columns("id", column).values(), strict=True))
