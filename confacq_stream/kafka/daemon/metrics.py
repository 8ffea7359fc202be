"""What the daemon tells Prometheus and health checks."""

import json
import socket
import sqlite3
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, get_args

from prometheus_client import CONTENT_TYPE_LATEST, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector, CollectorRegistry

from confacq_stream._errors import InputError
from confacq_stream.books.answers import Outcome
from confacq_stream.estimates.summary import by_class, forecast
from confacq_stream.records.events import EventKind
from confacq_stream.store.ledger.view import LedgerView
from confacq_stream.store.segments import read_segments
from confacq_stream.store.status import surveyed

_SHARE_OF_TIME = 0.01  # the most that scrapes may spend on the ledger
_RATE_PROBES = 6  # the rate is taken over this many probes of the broker
_PAUSES = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)  # seconds

# The metric, its key in the engine's status or the ledger's counts, and its help.
_GAUGES = [
    ("budget", "budget", "Labels that may be bought, in all or in each period."),
    ("spent", "spent", "Labels bought, net of refunds."),
    ("spent_in_period", "spent_in_period", "Labels bought in the current period."),
    ("planned", "planned", "Labels that an even pace would have bought by now."),
    ("pending_labels", "pending", "Requests that await a label."),
    ("confidence", "confidence", "Mean confidence over the evaluation set."),
    ("unsent_messages", "unsent", "Messages in the outbox at the last commit."),
]
_COUNTERS = [
    ("samples", "seen", "Samples decided on."),
    ("drifts", "drifts", "Drifts detected in the stream."),
    ("offsets_lost", "offsets_lost", "Offsets deleted before they were read."),
    ("deletions", "deletions", "Tombstones and deletes on the samples topic."),
    ("barred_samples", "barred", "Samples not bought because their columns had gone empty."),
]
# A counter that first appears at 1 shows no increase, so each of these starts at 0.
_OUTCOMES = (*get_args(Outcome), "rejected", "taught")
_EVENTS = (
    *get_args(EventKind),
    *("connected", "outage", "refused", "offsets_lost", "rewound", "group_forgot", "other_state"),
    *("adopted", "requests_lost", "requests_unread", "empty_columns", "columns_back", "changed"),
    "taught",
)
_STEPS = ("retrain", "regrow", "refit")


class Metrics(Collector):
    """Holds figures from the last commit, so that a scrape never waits for the engine."""

    def __init__(self) -> None:
        self.connected = False
        self.outage: str | None = None
        self.lag: dict[str, int] = {}
        self._status: dict[str, Any] = {}
        self._counts: Counter[str] = Counter()
        self._seen_at: deque[tuple[float, int]] = deque(maxlen=_RATE_PROBES)
        self._rate = 0.0
        self._empty_columns: dict[str, float] = {}
        self._ledger: LedgerView | None = None
        self._slow: list[Metric] = []  # the series that take reading the ledger
        self._slow_until = 0.0
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._training = Histogram(
            "confacq_training_seconds",
            "Pauses to retrain or regrow the regressor, or to refit the classifier.",
            ["step"],
            buckets=_PAUSES,
            registry=self.registry,
        )
        for step in _STEPS:
            self._training.labels(step)

    def timed(self, step: str) -> AbstractContextManager[object]:
        return self._training.labels(step).time()

    def committed(self, ledger: LedgerView) -> None:
        self._status = ledger.status() | {"unsent": ledger.unsent()}
        self._counts, self._ledger = ledger.counts(), ledger
        self._empty_columns = ledger.facts().get("empty_columns") or {}

    def heard(self, lag: dict[str, int]) -> None:
        """The broker has answered."""
        self.connected, self.outage, self.lag = True, None, lag
        now, seen = time.monotonic(), self._status["seen"]
        if self._seen_at:
            then, seen_then = self._seen_at[0]
            self._rate = (seen - seen_then) / (now - then)
        self._seen_at.append((now, seen))

    def lost(self, cause: str) -> None:
        self.connected, self.outage, self._rate = False, cause, 0.0

    def health(self) -> dict[str, Any]:
        word = "ok" if self.connected else "outage" if self.outage else "starting"
        return {"health": word, "outage": self.outage, "state": self._status.get("state")}

    def summary(self) -> str:
        line = "{state}: seen {seen:,}, spent {spent:,}, budget {budget:,}, pending {pending:,}"
        return f"{line.format_map(self._status)}, rejected {self._counts['rejected']:,}"

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("confacq_connected", "1 while Kafka answers.", self.connected)
        if not self._status:
            return
        counts = self._counts
        figures = {name: counts[name] for name in ("offsets_lost", "deletions")} | self._status
        for family, metrics in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for name, key, text in metrics:
                if figures.get(key) is not None:
                    yield family(f"confacq_{name}", text, figures[key])
        yield GaugeMetricFamily("confacq_samples_per_second", "The recent rate.", self._rate)
        yield _by("topic", GaugeMetricFamily, "lag", "Offsets not yet read.", self.lag)
        dead = {
            "samples": counts["rejected"],
            "labels": counts["labels.rejected"] + counts["labels.unknown"],
        }
        yield _by("input", CounterMetricFamily, "dead_letters", "Messages refused.", dead)
        labels, events = _under("labels.", _OUTCOMES, counts), _under("events.", _EVENTS, counts)
        yield _by("outcome", CounterMetricFamily, "labels", "Label messages read.", labels)
        yield _by("kind", CounterMetricFamily, "events", "Events in the log.", events)
        text = "The share of recent samples that lack a column which training had."
        yield _by("column", GaugeMetricFamily, "empty_column_share", text, self._empty_columns)
        yield from _accuracy(self._status.get("assessment") or {})
        yield from _findings(self._status)
        if self._ledger is not None:
            if (began := time.monotonic()) >= self._slow_until:
                self._slow = [*_from_the_ledger(self._ledger)]
                self._slow_until = began + (time.monotonic() - began) / _SHARE_OF_TIME
            yield from self._slow


def _findings(status: dict[str, Any]) -> Iterator[Metric]:
    """Of the model as it is now, in an audit too. They are worked out only for a scrape."""
    assessed = (status.get("assessment") or {}) | {"audited": False}
    found = by_class(assessed, {})
    for measure in "precision", "recall":
        known = {
            name: own[measure]
            for name, own in found["classes"].items()
            if own["predicted"] or measure == "recall"
        }
        yield _intervals(f"class_{measure}", f"The current model's {measure}", known, "class")
    text = "The accuracy of always answering the commonest class"
    yield _intervals("baseline_accuracy", text, {"": found["baseline"]})
    yield _intervals("expected_cost", "The cost of a prediction, under --cost", {"": found["cost"]})
    gain = forecast(found, assessed, status["budget"])
    yield _intervals("next_budget_gain", "What another budget would add or save", {"": gain})


def _from_the_ledger(ledger: LedgerView) -> Iterator[Metric]:
    """A ledger that has failed, or is being closed, costs only these series."""
    with suppress(OSError, InputError, sqlite3.Error):
        effects = {each.name: each.effect for each in surveyed(ledger).changed()[1]}
        text = "The share of a changed column's values that has moved."
        yield _by("column", GaugeMetricFamily, "column_change", text, effects)
        if column := ledger.settings().by:
            found = read_segments(ledger, column, may_refit=False)["segments"]
            known = {segment["value"]: segment["accuracy"] for segment in found}
            yield _intervals(
                "segment_accuracy", "Accuracy over the stream, by --by", known, "segment"
            )


def _intervals(name: str, text: str, estimates: Mapping[str, Any], label: str = "") -> Metric:
    """A figure that cannot be told has no series. With no `label`, there is only one figure."""
    labels = [*filter(None, [label]), "figure"]
    metric = GaugeMetricFamily(f"confacq_{name}", f"{text}, with a 95% interval.", labels=labels)
    for key, estimate in estimates.items():
        for part in ("estimate", "low", "high") if estimate else ():
            metric.add_metric([key, part][-len(labels) :], estimate[part])
    return metric


def _accuracy(assessment: dict[str, Any]) -> Iterator[Metric]:
    test, now = assessment.get("test") or {}, assessment.get("current_accuracy")
    yield _intervals("current_accuracy", "The current model's accuracy", {"": now})
    yield _intervals("test_accuracy", "Its accuracy on the test rows", {"": test.get("accuracy")})
    if (macro_f1 := test.get("macro_f1")) is not None:
        yield GaugeMetricFamily("confacq_test_macro_f1", "Its macro-F1 there.", macro_f1)


def _under(prefix: str, known: Iterable[str], counts: Counter[str]) -> dict[str, int]:
    found = {name.removeprefix(prefix): n for name, n in counts.items() if name.startswith(prefix)}
    return dict.fromkeys(known, 0) | found


def _by(label: str, family: Any, name: str, text: str, values: Mapping[str, float]) -> Any:
    metric = family(f"confacq_{name}", text, labels=[label])
    for key, value in values.items():
        metric.add_metric([key], value)
    return metric


def _page(metrics: Metrics, path: str) -> tuple[int, str, bytes]:
    if path == "/metrics":
        return 200, CONTENT_TYPE_LATEST, generate_latest(metrics.registry)
    if path == "/health":
        health = json.dumps(metrics.health()).encode()
        return 200 if metrics.connected else 503, "application/json", health
    return 404, "text/plain", b"There are /metrics and /health.\n"


@contextmanager
def serving(metrics: Metrics, host: str, port: int) -> Iterator[int]:
    """Serve /metrics and /health from a thread. Yields the port, which 0 leaves to the system."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            code, kind, body = _page(metrics, self.path.partition("?")[0])
            self.send_response(code)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host.strip("[]"), port), Handler)
    except OSError as error:
        raise InputError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
