"""Small real files for the commands that read a log: scikit-learn's breast cancer data."""

import numpy as np
import polars as pl
from sklearn.datasets import load_breast_cancer

from confacq_stream.store.ledger.view import LedgerView
from tests.cli.invoke import confacq

_cancer = load_breast_cancer()
_order = np.random.default_rng(0).permutation(len(_cancer.target))
COLUMNS = ["radius", "texture", "perimeter", "area"]
ROWS = pl.DataFrame(_cancer.data[_order, :4], COLUMNS).with_columns(
    id=pl.Series([f"{row:04}" for row in _order]),
    label=pl.Series(_cancer.target_names[_cancer.target[_order]]),
)
TRAIN, EVAL, LOG = ROWS[:49], ROWS[49:169], ROWS[169:]


class Folder:
    """train.csv, eval.csv and log.csv, and the commands run on them."""

    def __init__(self, path):
        self.path = path
        self.state = path / "state"
        self.train, self.eval = self.write("train.csv", TRAIN), self.write("eval.csv", EVAL)
        self.log = self.write("log.csv", LOG)

    def write(self, name, rows):
        rows.write_csv(self.path / name)
        return self.path / name

    def replay(self, *flags, log=None, state="state", **how):
        """Later flags win over the usual ones."""
        usual = ["--budget", 20, "--model", "naive-bayes", "--json"]
        usual += [] if "--train" in flags else ["--train", self.train]
        state = self.path / state
        return confacq("replay", log or self.log, "--state", state, *usual, *flags, **how)

    def purchases(self, state="state"):
        with LedgerView.open(self.path / state) as ledger:
            return ledger.purchase_columns("id", "row", "sample", "gain", "probability", "label")
