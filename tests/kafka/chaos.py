"""Kill daemons and restart their broker in mid-stream, then audit the topics against the ledger."""

import asyncio
import json
import random
import shutil
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from dataclasses import replace

import joblib
import pandas as pd
from aiokafka.errors import KafkaError
from sklearn.tree import DecisionTreeClassifier

from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.replay.recorded import replay_recorded
from tests import topics
from tests.broker import Cluster
from tests.kafka.daemons import PATIENCE, Setup
from tests.mock_llm import MODEL, MockLlm

SLICES = 5  # sends in each life of a daemon
LABEL_KEYS = 4  # spread over the partitions, while one id's labels stay in order
ALARMS = {"rewound", "offsets_lost", "other_state", "group_forgot", "adopted", "requests_lost"}
CHANGED, FROZEN = "three partitions, with changes", "one partition, M frozen"
BY_LLM = "with changes, labelled by an LLM"


class Victim:
    """One daemon, its feeder and its labeller."""

    def __init__(self, setup, seed):
        self.setup = setup
        self.draws = random.Random(seed)
        self.fed = self.good = self.bad = self.label_messages = 0
        self.answers = {}
        self.alarms = {f"events.{kind}" for kind in ALARMS}  # which would be false

    async def feed(self, rows):
        """New rows, a few that were sent before, and one bad message."""
        samples = self.setup.stream.samples(self.fed, self.fed + rows)
        samples = [each | {"payload": each["id"]} for each in samples]
        samples += self.draws.sample(samples, len(samples) // 20)
        await self.setup.send("samples", [*samples, b"not json"])
        self.fed, self.good, self.bad = self.fed + rows, self.good + len(samples), self.bad + 1

    async def answer(self):
        """Label the new requests, some wrongly at first, and some twice."""
        ids = {request.key.decode() for request in await self.setup.read("requests")}
        by_key = defaultdict(list)
        for id in sorted(ids - self.answers.keys()):
            truth = self.setup.stream.label(id)
            self.answers[id] = str(truth["label"])
            first = self.draws.choice([[], [], [truth], [truth | {"label": 0}]])
            by_key[b"%d" % (int(id) % LABEL_KEYS)] += [*first, truth]
        for key, labels in by_key.items():
            await self.setup.send("labels", labels, key=key)
            self.label_messages += len(labels)

    async def gets_busy(self): ...

    async def live(self, process, rows):
        """Keep the daemon busy, and kill it meanwhile: usually at work, sometimes as it starts."""
        if self.draws.random() < 0.85:
            await process.logs("reading ")
            await self.gets_busy()
        else:
            await asyncio.sleep(self.draws.uniform(0, 1))
        process.check()
        last = self.draws.randrange(SLICES)
        for step in range(SLICES):
            if step == last:
                asyncio.get_running_loop().call_later(self.draws.uniform(0, 0.2), process.kill)
            await self.feed(rows // SLICES)
            if step == 0:
                await self.answer()
        assert (await process.ends())[0] == -9, process.log()

    async def finish(self, process):
        setup = self.setup
        await self.feed(len(setup.stream.y) - self.fed)
        await setup.reaches(lambda status: status["seen"] >= self.good, unsent=0)
        await self.answer()
        await setup.reaches(lambda status: _labels_read(status) >= self.label_messages)
        process.terminate()
        assert (await process.ends())[0] == 0, process.log()
        assert json.loads(process.out_path.read_text())["unsent"] == 0

    async def audit(self):
        """Figures, and what must hold of them."""
        setup = self.setup
        status, purchases = setup.status(), setup.purchases()
        ids = {purchase.id for purchase in purchases}
        requests, dead = await setup.read("requests"), await setup.read("dead")
        kafka = KafkaSettings(brokers=setup.brokers, prefix=setup.prefix)
        again = (setup.state, kafka, setup.state.with_suffix(".again"), {}, lambda *_: None)
        replayed = await asyncio.to_thread(replay_recorded, *again)
        figures = {
            "samples": self.good,
            "bad messages": self.bad,
            "label messages": self.label_messages,
            "budget": status["budget"],
            "purchases": len(purchases),
            "adopted from the topic": status["counts"].get("adopted", 0),
            "requests sent again": len(requests) - len(ids),
        }
        return figures, await self._predictions_hold(purchases) | {
            "no overspend": 0 < len(purchases) == status["spent"] <= status["budget"],
            "no id bought twice": len(ids) == len(purchases),
            "the ledger and the requests topic agree": {r.key.decode() for r in requests} == ids,
            "a repeated request is identical": len({r.value for r in requests}) == len(ids),
            "every label kept": {p.id: p.label for p in purchases} == self.answers,
            "every input counted once": (status["seen"], status["rejected"], _labels_read(status))
            == (self.good, self.bad, self.label_messages),
            "every bad message on the dead topic": len({r.headers for r in dead}) == self.bad,
            "no false alarm": not status["counts"].keys() & self.alarms,
            "replay from the journal is the same": replayed["differs_at"] is None,
        }

    async def _predictions_hold(self, purchases):
        if not self.setup.settings.get("predict"):
            return {}
        sent = map(json.loads, (each.value for each in await self.setup.read("predictions")))
        last = {each["id"]: each for each in sent}
        paid = {id: each["label"] for id, each in last.items() if each["source"] == "labeller"}
        return {
            "every sample has a prediction": len(last) == self.fed,
            "a bought sample's last one is its label": paid == {p.id: p.label for p in purchases},
        }

    async def equals_an_undisturbed_run(self):
        setup = self.setup
        calm = replace(setup, prefix=f"{setup.prefix}-calm", state=setup.state.with_suffix(".calm"))
        async with calm.running(samples_topic=setup.topic("samples")):
            await calm.reaches(seen=self.good)
        bought = [[(p.id, p.gain, p.probability) for p in s.purchases()] for s in (setup, calm)]
        return bought[0] == bought[1]


class LlmVictim(Victim):
    """Its labeller is an LLM that is right, but slow enough for kills to cut calls off."""

    def __init__(self, setup, seed):
        super().__init__(setup, seed)
        self.llm, self.calls = MockLlm(self._reply), defaultdict(list)
        classes = setup.state.with_suffix(".classes.txt")
        classes.write_text("\n".join(map(str, sorted(set(setup.stream.y)))))
        setup.settings |= {"llm": self.llm.url, "llm_model": MODEL, "classes": classes}

    def _reply(self, sample):
        id = sample.rpartition("payload: ")[2]
        self.calls[id].append(time.time())
        time.sleep(0.05)
        return str(self.setup.stream.label(id)["label"])

    async def answer(self): ...

    async def gets_busy(self):
        """The daemon's LLM connects after the daemon, and would seldom be at work by the kill."""
        before, deadline = len(self.llm.calls), time.monotonic() + 5
        while len(self.llm.calls) == before and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def finish(self, process):
        await self.feed(len(self.setup.stream.y) - self.fed)
        await self.setup.reaches(lambda status: status["seen"] >= self.good, unsent=0, pending=0)
        self.label_messages = len(await self.setup.read("labels"))
        await super().finish(process)

    async def audit(self):
        self.answers = {id: str(self.setup.stream.label(id)["label"]) for id in self.calls}
        figures, checks = await super().audit()
        stored = [(r.key.decode(), r.timestamp / 1000) for r in await self.setup.read("labels")]
        figures["LLM calls cut off, and made again"] = len(self.llm.calls) - len(self.calls)
        paid_once = all(max(self.calls[id]) < at for id, at in stored)
        return figures, checks | {"no call for an answer that was stored": paid_once}


class Operator:
    """Between two lives, in turn: swaps the model, changes settings, or restores a backup."""

    def __init__(self, victim, budget):
        self.victim, self.budget, self.done = victim, budget, Counter()
        self.backup = victim.setup.state.with_suffix(".backup")
        victim.alarms = victim.alarms - {"events.other_state", "events.adopted"}

    def meddle(self, life):
        setup, draws = self.victim.setup, self.victim.draws
        if life % 4 == 0:
            shutil.rmtree(self.backup, ignore_errors=True)
            if setup.state.exists():
                shutil.copytree(setup.state, self.backup)
            setup.settings["model"] = self._new_model(life)
            self.done["model swaps"] += 1
        elif life % 4 == 1:
            setup.settings |= {
                "budget": self.budget,  # lower than at first
                "objective": draws.choice(["confidence", "balanced", "accuracy"]),
                "explore": draws.choice([0.05, 0.1, 0.2]),
                "delta_b": draws.choice([10, 25]),
            }
            self.done["changes of settings"] += 1
        elif life % 4 == 2 and self.backup.exists():
            shutil.rmtree(setup.state)
            shutil.copytree(self.backup, setup.state)
            self.done["restored backups"] += 1

    def _new_model(self, life):
        setup = self.victim.setup
        train, path = pd.read_csv(setup.stream.train), setup.state.with_suffix(f".{life}.joblib")
        model = DecisionTreeClassifier(max_depth=3 + life % 5, random_state=life)
        joblib.dump(model.fit(train.drop(columns="label"), train["label"]), path)
        return path


def _labels_read(status):
    return sum(count for name, count in status["counts"].items() if name.startswith("labels."))


async def chaos(kafka, stream, folder, budget, kills, restarts):
    """Three daemons, each killed `kills` times, on a `Broker` or a `Cluster`.

    Returns each one's figures and checks.
    """
    pace = {"budget": budget, "horizon": len(stream.y)}
    changed = {"partitions": 3, "refit_every": max(budget // 20, 10), "budget": budget * 6 // 5}
    changed["predict"] = True
    frozen = {"partitions": 1, "refit_every": 0, "eval": stream.evaluation}
    frozen["objective"] = "confidence"  # under accuracy, when a label comes changes what is bought
    victims = {}
    for seed, (name, kind) in enumerate(
        {CHANGED: changed, FROZEN: frozen, BY_LLM: changed}.items()
    ):
        setup = Setup(stream, kafka.address, f"chaos{seed}", folder / f"state{seed}", pace | kind)
        await setup.create("samples", kind["partitions"])
        await setup.create("labels", kind["partitions"])
        victims[name] = (LlmVictim if name == BY_LLM else Victim)(setup, seed)
    with victims[BY_LLM].llm:
        return await _lives(kafka, victims, budget, kills, restarts)


async def _lives(kafka, victims, budget, kills, restarts):
    stream = victims[FROZEN].setup.stream
    operators = {name: Operator(victims[name], budget) for name in (CHANGED, BY_LLM)}
    rows = len(stream.y) // (kills + 2 * restarts + 1)
    outages = sorted(random.Random(0).sample(range(kills), restarts))
    for life in range(kills + 1):
        with ExitStack() as stack:
            pairs = [(v, stack.enter_context(v.setup.fork(json=True))) for v in victims.values()]
            if life in outages:
                await _restart_under(pairs, kafka, rows, outages.index(life))
            await asyncio.gather(
                *(v.live(each, rows) if life < kills else v.finish(each) for v, each in pairs)
            )
        for operator in operators.values() if life < kills else ():
            operator.meddle(life)
    results = {name: await victim.audit() for name, victim in victims.items()}
    for name, operator in operators.items():
        results[name][0].update(operator.done)
    same = await victims[FROZEN].equals_an_undisturbed_run()
    results[FROZEN][1]["purchases equal an undisturbed run's"] = same
    return results


async def _restart_under(pairs, kafka, rows, number):
    """The daemons must get over it by themselves, before anything kills them."""
    await asyncio.gather(*(process.logs("reading ") for _, process in pairs))
    if isinstance(kafka, Cluster):
        node = kafka.nodes[await _leader(pairs[number % 2][0].setup, number)]
    await asyncio.gather(*(victim.feed(rows) for victim, _ in pairs))
    if isinstance(kafka, Cluster):  # they carry on with the two that are left
        node.kill()
        await _in_sync(kafka, nodes=2)
    else:
        await asyncio.to_thread(kafka.kill if number % 2 else kafka.stop)
        await asyncio.to_thread(kafka.start)
    for victim, _ in pairs:
        await victim.feed(rows)
        await victim.setup.reaches(seen=victim.good, unsent=0)
    if isinstance(kafka, Cluster):
        await asyncio.to_thread(node.start)
        await _in_sync(kafka, nodes=3)


async def _leader(setup, number):
    """In turn, the node that leads the requests, the samples and the group."""
    async with topics.admin(setup.brokers) as admin:
        if (use := ("requests", "samples", "group")[number % 3]) == "group":
            return await admin.find_coordinator(f"{setup.prefix}.decider")
        (topic,) = await admin.describe_topics([setup.topic(use)])
        return topic["partitions"][0]["leader"]


async def _in_sync(cluster, nodes):
    """Wait until each live node says that so many nodes hold every partition."""
    async with asyncio.timeout(PATIENCE):
        for node in (node for node in cluster.nodes.values() if node.process):
            while True:
                with suppress(KafkaError):
                    async with topics.admin(node.address) as admin:
                        described = await admin.describe_topics()
                    if {len(p["isr"]) for t in described for p in t["partitions"]} == {nodes}:
                        break
                await asyncio.sleep(0.5)
