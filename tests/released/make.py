"""Store a release's examples, and what that release itself finds in them.

    python -m tests.released.make FOLDER HOST:PORT

Run it in a checkout of the release. HOST:PORT is a broker. A released folder is never made again:
a test that fails on it needs a migration.
"""

import json
import sys
import uuid
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.released import examples, predicting


def in_new_folder(step, *arguments):
    with TemporaryDirectory() as folder, chdir(folder):
        return step(*arguments)


def with_people(name, store):
    return examples.open_ledger(name, store) | {"told": examples.people_and_changes()}


def main(store, brokers):
    def new_topics():
        return examples.Topics(brokers, f"made-{uuid.uuid4().hex[:12]}")

    store.mkdir(exist_ok=True)
    expected = {}
    for name in examples.LEDGERS:
        in_new_folder(examples.make_ledger, name, store)
        expected[name] = in_new_folder(examples.open_ledger, name, store)
    for name, make in {"stages": examples.make_stages, "rounds": examples.make_rounds}.items():
        in_new_folder(make, store)
        expected[name] = in_new_folder(with_people, name, store)
    in_new_folder(examples.make_files, store)
    for name, use in examples.FILES.items():
        expected[name] = in_new_folder(use, store)
    in_new_folder(examples.make_daemon, new_topics(), store)
    expected["daemon"] = in_new_folder(examples.open_daemon, new_topics(), store)
    expected["orders"] = in_new_folder(examples.obey_orders, new_topics(), store)
    expected["labelled"] = in_new_folder(predicting.make_labelled, store)
    expected["auto"] = in_new_folder(predicting.use_auto, store)
    in_new_folder(predicting.make_classifier, new_topics(), store)
    expected["classifier"] = in_new_folder(predicting.obey_classifier, new_topics(), store)
    lines = [f"{json.dumps(name)}: {json.dumps(result)}" for name, result in expected.items()]
    (store / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2])
