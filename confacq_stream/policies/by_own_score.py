"""Buyers that rank each row by its factor alone, and so need no regressor."""

from confacq_stream.policies.base import Policy


class ByOwnScore(Policy):
    in_a_pool = {"sa": "own-score", "ba": "own-score"}

    def as_gain(self, figure: float) -> None:
        return None
