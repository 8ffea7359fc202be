"""Reading samples no faster than a labeller in this process can answer for them.

Otherwise a backlog would be decided on, and predicted, before the first label had been learnt.
"""

from collections.abc import Callable

from confacq_stream.kafka.reader import BATCH_RECORDS
from confacq_stream.stream.engine import Engine

Room = Callable[[], int]  # how many more purchases the labeller can take on now


def samples_allowed(engine: Engine, room: int) -> int:
    """About as many as would fill the room, at the rate of buying so far."""
    if not engine.spend.left and room > 0:
        return BATCH_RECORDS
    per_purchase = (engine.seen + 1) / (len(engine.purchases) + 1)
    return min(max(0, int(room * max(1, per_purchase))), BATCH_RECORDS)
