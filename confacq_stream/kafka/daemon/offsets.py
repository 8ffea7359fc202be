"""Where to read each partition from, given what the ledger has and what the broker still holds."""

from collections.abc import Mapping, Sequence

from confacq_stream.formats.wire.messages import KafkaRecord
from confacq_stream.kafka.daemon.progress import Uncommitted
from confacq_stream.kafka.reader import Held
from confacq_stream.kafka.settings import Partition, named

Holdings = Mapping[Partition, Held]


def ahead(progress: Uncommitted, told: Mapping[Partition, int]) -> list[Partition]:
    """Partitions where the group is ahead of our ledger, which only another state can cause."""
    return [p for p, offset in told.items() if offset > progress.positions.get(p, 0)]


def check_group(
    progress: Uncommitted, group: str, told: Mapping[Partition, int], held: Holdings
) -> None:
    if further := ahead(progress, told):
        progress.warn(
            "other_state",
            f"the group {group} has read further in {named(further[0])} than this state has. What "
            "another state, or a later copy of this one, bought there counts in this budget as "
            "far as the requests topic still holds it; the rest may be bought again",
        )
    # Deleting a topic deletes the group's offsets. If the new topic's first record looks like the
    # old one's, that is the only sign.
    forgotten = [
        partition
        for partition, offset in told.items()
        if offset < 0
        and held[partition].start < progress.positions.get(partition, 0) <= held[partition].end
        and not made_anew(progress, partition, held[partition])
    ]
    if forgotten and progress.fact("group") == group:
        progress.warn(
            "group_forgot",
            f"the group {group} has lost its offset in {named(forgotten[0])}. That is harmless "
            "after a long stop; if the topic was made anew, its offsets below "
            f"{progress.positions[forgotten[0]]} are passed over, and must be sent again",
        )


def made_anew(progress: Uncommitted, partition: Partition, held: Held) -> bool:
    """Whether the first record shows that the topic was deleted and made again."""
    before = progress.fact("first_records", {}).get(named(partition))
    if before is None or held.first is None:
        return False
    (offset, time), (old_offset, old_time) = held.first, before
    # A new leader may still hold a few records that the last had deleted, but they are older.
    return bool(
        time != old_time if offset == old_offset else offset < old_offset and time > old_time
    )


def rewound(progress: Uncommitted, partition: Partition, held: Held) -> bool:
    return progress.positions[partition] > held.end or made_anew(progress, partition, held)


def note_first_records(progress: Uncommitted, held: Holdings) -> None:
    firsts = {named(partition): each.first and list(each.first) for partition, each in held.items()}
    progress.set_facts(first_records=progress.fact("first_records", {}) | firsts)


def note_first_read(
    progress: Uncommitted, partition: Partition, records: Sequence[KafkaRecord]
) -> None:
    """A partition that was empty at the last probe starts with the first record that it gives."""
    known = progress.fact("first_records")[named(partition)]
    if records and records[0].timestamp >= 0 and not known:
        first = records[0]
        note_first_records(progress, {partition: Held(0, 0, (first.offset, first.timestamp))})


def align(progress: Uncommitted, held: Holdings, latest: bool, workers: bool) -> None:
    """Give every partition a position that exists. No offset is passed over without a notice."""
    topics, known_topics = progress.topics, {topic for topic, _ in progress.positions}
    for partition, (start, end, _) in held.items():
        position = progress.positions.get(partition)
        if position is None:
            # A partition added to a topic we already read holds nothing from before our start.
            # Candidates from before it were screened for some other decider.
            skip_backlog = latest or partition[0] == topics.candidates
            if partition[0] == topics.labels and progress.state.engine.purchases:
                skip_backlog = False  # it may hold labels that were paid for
            if skip_backlog and partition[0] not in known_topics:
                start = end
        elif rewound(progress, partition, held[partition]):
            progress.warn(
                "rewound",
                f"{named(partition)} was made anew or cut short after offset {position} had been "
                "reached, and is read again from its start",
            )
        elif position < start:
            progress.note_lost(partition, position, start)
        else:
            continue
        progress.move(partition, start)
        if workers and partition[0] == topics.samples:
            # Journal the start, or a replay could not drop the same candidates as this run.
            progress.advance(partition, start)
    note_first_records(progress, held)
