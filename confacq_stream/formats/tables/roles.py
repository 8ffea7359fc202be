"""Which of a table's columns are the label, the id, the time and the features."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from confacq_stream._errors import InputError
from confacq_stream._text import folded, keyword, sentence, shown
from confacq_stream.features.columns import check_width, locate, made_up_names, require
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.sources.table import Table, Wanted


@dataclass(frozen=True)
class Roles:
    """Places among the table's columns."""

    label: int | None
    id: int | None
    time: int | None
    others: list[int]  # with a name, not ignored or only kept, and none of the above
    kept: dict[str, int] = field(default_factory=dict)  # by the name in the options
    more_labels: Sequence[int] = ()  # other annotators' columns


def find_roles(table: Table, request: Wanted) -> Roles:
    options, names = request.options, table.names
    if not table.named and names == made_up_names(len(request.features)):
        # A file with no header and exactly as many columns as there are features has no label,
        # even if `label` is a made-up name such as x0.
        return Roles(None, None, None, list(range(len(names))))
    label, id_ = locate([options.label, request.id], names)
    kept = {
        name: place
        for name, place in zip(options.kept, locate(options.kept, names), strict=True)
        if place is not None
    }
    ignored = locate([*options.ignore, options.id or "id"], names)
    embedded = locate([*options.embed, *options.image, *request.beside], names)
    time = locate([request.time], names)[0] if request.time else None
    if request.id == "id" and options.id is None and id_ == label:
        id_ = None
    for name in options.more_labels if label is not None else ():
        insist(table, name, "label")
    more = [place for place in locate(options.more_labels, names) if place is not None]
    taken = {*more, label, id_, time, *ignored} | ({*kept.values()} - {*embedded})
    refuse_repeats(names, [at for at in (label, id_, time, *kept.values()) if at is not None])
    others = [place for place, name in enumerate(names) if name and place not in taken]
    return Roles(label, id_, time, others, kept, more)


def own_features(table: Table, roles: Roles, options: TableOptions) -> tuple[list[str], set[str]]:
    """The features' names and which are text, for a table that defines its own columns."""
    check_width(len(roles.others))
    refuse_repeats(table.names, roles.others)
    places = locate([*options.text, *options.embed, *options.image], table.names)
    text = (table.names[place] for place in places if place is not None)
    return [table.names[place] for place in roles.others], {*table.categorical, *text}


def refuse_repeats(names: Sequence[str], used: Sequence[int]) -> None:
    counts = Counter(names)
    for name in (names[place] for place in used):
        if counts[name] > 1:
            raise InputError(f"{counts[name]} columns are named {shown(name)}; rename all but one")


def insist(table: Table, name: str, option: str) -> None:
    """Refuse a table that lacks the column an option names."""
    try:
        require([name], table.names)
    except InputError as error:
        made_up = "" if table.named else " The file names no columns, so they are numbered."
        raise InputError(f"{sentence(error)}{made_up} Name the column with `{option}`") from None


def refuse_typos(table: Table, roles: Roles, request: Wanted) -> list[str]:
    """Options may name columns that only the log has, but a near miss is a mistake."""
    options = request.options
    spare = [folded(table.names[place]) for place in roles.others]
    notes = []
    named: dict[str, Sequence[str | None]] = {
        "id": [options.id],
        "ignore": options.ignore,
        "keep": options.keep,
    }
    named["time"] = [request.time]
    for option, names in named.items():
        for name in filter(None, names):
            if locate([name], table.names) != [None]:
                continue
            parts = [part.strip() for part in name.split(",")]
            if (
                option in ("ignore", "keep")
                and len(parts) > 1
                and None not in locate(parts, table.names)
            ):
                raise InputError(f"name each column by itself: {keyword(option, parts)}")
            if get_close_matches(folded(name), spare, n=1, cutoff=0.8):
                insist(table, name, option)
            if option == "ignore":
                notes.append(f"the training file has no column {shown(name)} to ignore")
    for option, names in (
        ("text", options.text),
        ("embed", options.embed),
        ("image", options.image),
        ("feature", options.feature),
    ):
        for name in names:
            insist(table, name, option)
    return notes
