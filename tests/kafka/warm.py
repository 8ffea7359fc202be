"""Imported by the parent of the forks: a tiny run loads all that a daemon will need."""

import gc
from importlib import import_module

import numpy as np

from confacq_stream import Acquirer

for name in ("cli.run", "formats.tables.reading", "kafka.daemon.startup"):
    import_module(f"confacq_stream.{name}")
import_module("tests.kafka.races")

rows = np.random.default_rng(0).normal(size=(1500, 8))
Acquirer(rows[:100], rows[:100, 0] > 0, budget=30, horizon=1400).offer(rows[100:])
gc.freeze()
