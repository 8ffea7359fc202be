"""When two pieces of text are spellings of one name."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from unicodedata import normalize

from confacq_stream._text import folded, shown, some

_JOINER = re.compile(r"(?<=[^\W_])_+(?=[^\W_])|(?<=[^\W\d_])-(?=[^\W\d_])")
_CLOSING_MARKS = re.compile(r"(?<=[^\W_])[.,;]+$")


def plain_spelling(text: str) -> str:
    """Without case, spare spaces, a closing full stop, or a choice of what joins the words."""
    return _CLOSING_MARKS.sub("", _JOINER.sub(" ", folded(normalize("NFKC", text))))


def respellings(counts: Mapping[str, int], apart: Collection[str] = ()) -> dict[str, str]:
    """For each word that is another's spelling, that other: the commonest, or the one in `apart`.

    Words in `apart` never change. Single letters keep their case, as m and M may differ.
    """
    groups: dict[str, list[str]] = defaultdict(list)
    for word in sorted({*counts, *apart}):
        plain = plain_spelling(word)
        groups[plain if len(plain) > 1 else normalize("NFC", word.strip())].append(word)
    found: dict[str, str] = {}
    for plain, words in groups.items():
        names = [word for word in words if word in apart]
        if len(names) < 2:
            name = max(names or words, key=lambda word: (counts.get(word, 0), word == plain))
            found |= {word: name for word in words if word != name}
    return found


def described(respelled: Mapping[str, str]) -> str:
    return some([f"{shown(word)} as {shown(name)}" for word, name in respelled.items()])
