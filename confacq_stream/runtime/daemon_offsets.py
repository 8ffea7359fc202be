"""Where to read each partition from, given what the ledger has and what the broker still holds."""

from collections.abc import Mapping

from confacq_stream.runtime.decider import Decider, Partition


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
            skip_backlog = latest and partition[0] not in known_topics
            decider.move(partition, ends[partition] if skip_backlog else start)
        elif position < start:
            decider.progress.counts["offsets_lost"] += start - position
            _warn(
                decider,
                "offsets_lost",
                f"offsets {position} to {start - 1} of {name} were deleted, by retention or by "
                "hand, before they were read",
            )
            decider.move(partition, start)
        elif position > ends[partition]:
            _warn(
                decider,
                "rewound",
                f"{name} ends at offset {ends[partition]}, but {position} had been reached: it was "
                "made anew or cut short, and is read again from its start",
            )
            decider.move(partition, start)


def _warn(decider: Decider, kind: str, message: str) -> None:
    decider.notice(kind, message)
    facts = decider.state.ledger.facts() | decider.progress.facts
    decider.progress.facts["warnings"] = [*facts.get("warnings", []), message][-10:]
