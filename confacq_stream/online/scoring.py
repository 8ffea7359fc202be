"""Scores for a block: F screens every row, and the promising ones get their exact CIP."""

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, filled
from confacq_stream.confidence.influence import InfluenceTable
from confacq_stream.learning.classifier import Classifier, balanced_factor
from confacq_stream.online.block import Block
from confacq_stream.online.screen import untied
from confacq_stream.online.screener import Screener
from confacq_stream.online.sets import Sets
from confacq_stream.online.settings import Settings


class Scores:
    """Good until F, M or E changes. A purchase only shrinks radii, which `reprice` follows."""

    def __init__(
        self,
        block: Block,
        settings: Settings,
        classifier: Classifier,
        sets: Sets,
        screener: Screener | None,
    ) -> None:
        self._block, self._settings, self._classifier = block, settings, classifier
        self._sets, self._screener = sets, screener
        self._versions = self._current_versions()
        count = len(block.numbers)
        self.scores = filled(count, np.nan, np.float64)  # NaN until worked out
        self.verified = filled(count, True, np.bool_)
        self.verified_share = 1.0
        self.estimates: Floats | None = None
        self._cutoff = -np.inf  # of the screen that was used here
        self._codes = filled(count, -1, np.int32)
        self._exact: list[tuple[Indices, InfluenceTable, Floats | float]] = []

    def is_stale(self) -> bool:
        return self._versions != self._current_versions()

    def _current_versions(self) -> tuple[int, int]:
        return self._sets.version, self._screener.retrains if self._screener else 0

    def screen(self) -> None:
        """Choose the rows worth an exact score: the best by F, and some others at random."""
        block, screener, seed = self._block, self._screener, self._settings.seed
        if screener is None:
            return
        self.estimates = screener.regressor.estimate(block.points)
        self._untied = untied(self.estimates, seed, block.numbers)
        if block.candidate is None and self._settings.scorer == "verified":
            self.verified = screener.sift(self._untied, block.numbers)
            self._cutoff, self.verified_share = screener.cutoff, screener.verified_share

    def verify(self, start: int) -> None:
        rows = self.verified.nonzero()[0]
        self._score(rows[rows >= start] if start else rows)

    def verify_one(self, row: int) -> None:
        self._score(np.array([row]))

    def reprice(self) -> None:
        for rows, table, factors in self._exact:
            self.scores[rows] = self._sets.scores(table) * factors

    def remember(self, start: int, stop: int) -> None:
        """These rows have been decided on: their estimates now inform the cut-off."""
        if self._screener is not None:
            block = self._block
            weights: Floats | float = 1.0
            if block.candidate is not None:
                weights = np.where(block.candidate[start:stop], 1, 1 / block.uniform_share)
            self._screener.remember(self._untied[start:stop], weights)

    def prediction_and_gain(self, row: int) -> tuple[int, float]:
        rows = slice(row, row + 1)
        if self._codes[row] < 0:
            self._codes[rows] = self._classifier.predict(self._block.values[rows])
        code, settings = int(self._codes[row]), self._settings
        if self.estimates is not None and settings.scorer == "da":
            return code, float(self.estimates[row])
        ranks_by_cip = settings.policy == "cip" and settings.objective == "confidence"
        if ranks_by_cip and not self._sets.entries_at_drift:
            return code, float(self.scores[row])
        cips = self._sets.evaluation.cips(self._block.points[rows], self._codes[rows])
        return code, float(cips[0])

    def verify_chance(self, row: int, explore_chance: float, verified_anyway: bool) -> float:
        """The chance that this row was scored, given that exploration did not buy it."""
        block = self._block
        if block.candidate is not None and not block.candidate[row] and explore_chance < 1:
            # Only the worker's random draw brought it here, and exploration shares that draw.
            return (block.uniform_share - explore_chance) / (1 - explore_chance)
        if self._screener is None or self._untied[row] > self._cutoff or verified_anyway:
            return 1.0
        return self._screener.random_share

    def _score(self, rows: Indices) -> None:
        settings = self._settings
        if not len(rows):
            return
        if settings.policy == "random":
            self.scores[rows] = 0.0
        elif settings.policy == "margin":
            self.scores[rows] = 1 - self._predict_with_gap(rows)[1]
        elif self.estimates is not None and settings.scorer == "da":
            self.scores[rows] = self.estimates[rows]
            if settings.objective == "balanced":
                self.scores[rows] *= balanced_factor(self._predict_with_gap(rows)[1])
        else:
            factors: Floats | float = 1.0
            if settings.objective == "balanced":
                codes, gaps = self._predict_with_gap(rows)
                factors = balanced_factor(gaps)
            else:
                codes = self._codes[rows] = self._classifier.predict(self._block.values[rows])
            table = self._sets.evaluation.influence(self._block.points[rows], codes)
            self._exact.append((rows, table, factors))
            self.scores[rows] = self._sets.scores(table) * factors

    def _predict_with_gap(self, rows: Indices) -> tuple[Codes, Floats]:
        codes, gaps = self._classifier.predict_with_gap(self._block.values[rows])
        self._codes[rows] = codes
        return codes, gaps
