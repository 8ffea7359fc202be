"""Label requests by hand, in a terminal."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from confacq_stream import Client, InputError

HELP = """Type a label, or:
  Enter        leave this request for later
  /yes         take the predicted label
  /skip        say that it cannot be labelled
  /fix LABEL   correct your last answer
  /quit        stop
Start with // for a label that starts with /."""
MOST_FEATURES = 40
LONGEST = 2000


def shown(value: object) -> str:
    """Quoted, with control characters escaped: a sample's text must not steer the terminal."""
    text = repr(value).encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)
    return text if len(text) <= LONGEST else f"{text[:LONGEST]}..."


def describe(request: Any) -> str:
    features = request.features or {}
    pairs = list(features.items() if isinstance(features, dict) else enumerate(features))
    lines = [f"\nid {shown(request.id)}"]
    lines += [f"  {shown(name)}: {shown(value)}" for name, value in pairs[:MOST_FEATURES]]
    if len(pairs) > MOST_FEATURES:
        lines.append(f"  and {len(pairs) - MOST_FEATURES:,} more features")
    if request.payload is not None:
        lines.append(f"payload {shown(request.payload)}")
    return "\n".join([*lines, f"predicted {shown(request.predicted)}"])


class Labeller:
    def __init__(self, client: Client, classes: Sequence[str]) -> None:
        self._client, self._classes = client, classes
        self._last: str | None = None

    def ask(self, request: Any) -> None:
        print(describe(request))
        while typed := input("label> ").strip():
            command, _, rest = typed.partition(" ")
            try:
                if typed == "/quit":
                    raise EOFError
                if typed in ("/yes", "/skip"):
                    return self._answer(request.id, request.predicted if typed == "/yes" else None)
                if typed.startswith("//") or not typed.startswith("/"):
                    return self._answer(request.id, self._known(typed.removeprefix("/")))
                if command == "/fix" and rest and self._last is not None:
                    self._answer(self._last, self._known(rest.strip()))
                    print(f"corrected {shown(self._last)}")
                else:
                    print(HELP)
            except InputError as error:
                print(error)
        return None

    def _known(self, label: str) -> str:
        if self._classes and label not in self._classes:
            raise InputError(f"the classes are {shown(self._classes)}")
        return label

    def _answer(self, id: str, label: str | None) -> None:
        self._client.answer(id, label)
        self._last = id


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", metavar="HOST:PORT")
    parser.add_argument("--prefix")
    parser.add_argument("--classes", nargs="+", default=[], help="refuse any other label")
    parser.add_argument("--once", action="store_true", help="exit when no request is left")
    given = parser.parse_args(argv)
    try:
        with suppress(KeyboardInterrupt, EOFError), Client(given.brokers, given.prefix) as client:
            print(HELP)
            labeller = Labeller(client, given.classes)
            for request in client.requests(follow=not given.once):
                labeller.ask(request)
    except (InputError, ConnectionError) as error:
        parser.exit(2 if isinstance(error, InputError) else 1, f"Error: {error}\n")


if __name__ == "__main__":
    main()
