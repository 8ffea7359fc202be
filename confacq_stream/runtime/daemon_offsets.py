"""Where to read each partition from, given what the ledger has and what the broker still holds."""

from collections.abc import Mapping

from confacq_stream.runtime.decider import Decider, Partition
from confacq_stream.runtime.ledger_records import Run


def align(
    decider: Decider, starts: Mapping[Partition, int], ends: Mapping[Partition, int], latest: bool
) -> None:
    """Give every partition a position that exists. No offset is passed over without a notice."""
    known_topics = {topic for topic, _ in decider.positions}
    for partition, start in starts.items():
        name = "{} partition {}".format(*partition)
        position = decider.positions.get(partition)
        if position is None:
            # A partition added to a topic we already read holds nothing from before our start.
            # Candidates from before it were screened for some other decider.
            skip_backlog = latest or partition[0] == decider.topics.candidates
            if skip_backlog and partition[0] not in known_topics:
                start = ends[partition]
        elif position < start:
            decider.note_lost(partition, position, start)
        elif position > ends[partition]:
            decider.warn(
                "rewound",
                f"{name} ends at offset {ends[partition]}, but {position} had been reached: it was "
                "made anew or cut short, and is read again from its start",
            )
        else:
            continue
        decider.move(partition, start)
        if decider.workers and partition[0] == decider.topics.samples:
            # No later run will name this offset, and a replay must drop the same candidates.
            decider.progress.runs.append(Run(*partition, start, start))
