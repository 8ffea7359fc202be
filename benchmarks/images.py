"""Images: what 50 labels are worth, the paper's methods, and the command's rate and memory."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from io import BytesIO
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image
from sklearn.linear_model import LogisticRegression

from benchmarks.paper_runs import Experiment, power_law_split
from benchmarks.protocol import Rows, parser, publish, table
from confacq_stream import Acquirer, Selector
from confacq_stream.features.embedding import Recorded

ROWS, HELD_OUT, BUDGET = 3000, 1000, 50
METHODS, SHARES = ("sa", "ba", "da", "random"), (0.05, 0.2)
PHOTO_SIZE, WARM_UP, SIZES = (2048, 1536), 50, (300, 3000)
# transformers as it is usually driven. It prints the CPU seconds of the forward passes.
BARE = """
import sys, time, torch
from pathlib import Path
from PIL import Image
from transformers import AutoImageProcessor, AutoModel
processor = AutoImageProcessor.from_pretrained("facebook/dinov2-small")
model = AutoModel.from_pretrained("facebook/dinov2-small")
files, in_model = sorted(Path(sys.argv[1]).iterdir()), 0
for start in range(0, len(files), 32):
    images = [Image.open(file) for file in files[start : start + 32]]
    inputs = processor(images, return_tensors="pt")
    before = time.process_time()
    with torch.inference_mode():
        model(**inputs)
    in_model += time.process_time() - before
print(in_model)
"""


def spread(values, style=".1f"):
    return f"{np.mean(values):{style}} ± {np.std(values, ddof=1) / len(values) ** 0.5:{style[-3:]}}"


def worth(images, rows, seed):
    """Held-out accuracy by each way of buying, under the default model and logistic regression."""
    order = np.random.default_rng(seed).permutation(len(rows))
    held, stream = order[:HELD_OUT], order[HELD_OUT:]
    offered, labels = [images[row] for row in stream], rows.y[stream]

    def judged(picks):
        known = [offered[at] for at in picks]
        own = Selector(image="image").fit(known, labels[picks], evaluation=offered).model_
        plain = LogisticRegression(C=10).fit(rows.x[stream[picks]], labels[picks])
        guesses = own.predict([images[row] for row in held]), plain.predict(rows.x[held])
        return [100 * np.mean(each == rows.y[held]) for each in guesses]

    acquirer = Acquirer(image="image", budget=BUDGET, horizon=len(stream), seed=seed)
    bought = [int(each.id) for each in acquirer.offer(offered, labels=labels)]
    ends_with = 100 * np.mean(acquirer.model.predict([images[row] for row in held]) == rows.y[held])
    picked = Selector(BUDGET, image="image", seed=seed).fit(offered).select(offered).rows
    return {
        f"{BUDGET} bought from the stream": [ends_with, judged(bought)[1]],
        f"{BUDGET} bought in one round of `select`": judged(picked),
        **{f"{count:,} at random": judged(np.arange(count)) for count in (50, 150, 250)},
        f"All {len(stream):,}": judged(np.arange(len(stream))),
    }


def accuracy(images, rows, seeds):
    runs = [worth(images, rows, seed) for seed in range(seeds)]
    lines = [[name, *map(spread, np.transpose([run[name] for run in runs]))] for name in runs[0]]
    return table(["Labels", "Default model, %", "Logistic regression, %"], lines)


def paper(images, rows, seeds):
    found = []
    for seed in range(seeds):
        shuffled = rows[np.random.default_rng(seed).permutation(len(rows))]
        experiment = Experiment(power_law_split(shuffled, seed, HELD_OUT), seed)
        found += [experiment.run(m, share, refit=True) for m in METHODS for share in SHARES]
    frame, header = pl.DataFrame(found), ["`cifar10_jpeg`"]
    columns = {"gain": ("Gain", "+.4f"), "accuracy": ("Accuracy, points", "+.1f")}
    header += [f"{title}, {share:.0%}" for title, _ in columns.values() for share in SHARES]
    lines = [
        [f"`{method}`"]
        + [
            spread(frame.filter(method=method, budget=share)[column].to_numpy(), style)
            for column, (_, style) in columns.items()
            for share in SHARES
        ]
        for method in METHODS
    ]
    return table(header, lines)


def photos(images):
    """Enlarged, and with a camera's noise, so that they take as long as photos do to decode."""
    noise = np.random.default_rng(0).integers(0, 24, (*PHOTO_SIZE[::-1], 3), np.uint8)
    for content in images:
        large = Image.open(BytesIO(content)).point(lambda x: x * 0.9).resize(PHOTO_SIZE)
        Image.fromarray(np.asarray(large) + noise).save(saved := BytesIO(), "JPEG", quality=90)
        yield saved.getvalue()


def write_pools(data, folder):
    """A folder and a Parquet file of each size. Photos repeat, but no two files are the same."""
    images = pl.read_parquet(data / "cifar10_jpeg.parquet")["image"][: SIZES[0]]
    distinct = list(photos(images))
    for count in WARM_UP, *SIZES:
        (folder / str(count)).mkdir()
        contents = [distinct[n % len(distinct)] + b"%d" % n for n in range(count)]
        for number, content in enumerate(contents):
            (folder / f"{count}/{number}.jpg").write_bytes(content)
        table = pl.DataFrame({"image": contents})
        table.write_parquet(folder / f"{count}.parquet", compression="uncompressed")


def measured(*arguments, cache=""):
    """A process's CPU seconds, its peak memory in MB, and what it printed."""
    env = os.environ | {"CONFACQ_VECTOR_CACHE": str(cache)}
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, env=env) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000, printed


def select(pool, *more, cache=None):
    state = Path(tempfile.mkdtemp(dir=pool.parent))
    flags = "--budget", str(BUDGET), "--state", state, "--out", state / "round1.xlsx", *more
    return measured("-m", "confacq_stream", "select", pool, *flags, cache=cache or state)[:2]


def rate(data, folder):
    """The script runs on the fewer photos only, as its time for each does not change."""
    # In a process of its own, so that this one stays small.
    with ProcessPoolExecutor(1, get_context("spawn")) as writer:
        writer.submit(write_pools, data, folder).result()
    lines = []

    def add(name, count, seconds, memory):
        lines.append(
            [name, f"{count:,}", f"{count / seconds:.2f}", f"{memory:,.0f}" if memory else ""]
        )
        print(lines[-1], file=sys.stderr, flush=True)

    select(folder / str(WARM_UP))
    seconds, memory, in_model = measured("-c", BARE, folder / str(SIZES[0]))
    add("The model's forward pass alone", SIZES[0], float(in_model), None)
    add("A script that loads it, decodes and embeds", SIZES[0], seconds, memory)
    for count in SIZES:
        pool = folder / f"{count}.parquet"
        add("`select --embedder pixels` on Parquet", count, *select(pool, "--embedder", "pixels"))
    for count in SIZES:
        add("`select` on a folder", count, *select(folder / str(count), cache=folder / f"v{count}"))
    add("The same, from the cache", count, *select(folder / str(count), cache=folder / f"v{count}"))
    return table(["", "Photos", "Photos a CPU second", "Peak MB"], lines)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=10)
    arguments.add_argument("--only", choices=["accuracy", "paper", "rate"])
    given = arguments.parse_args()
    # First, while this process is small: a child's peak memory starts from its parent's.
    if given.only in (None, "rate"):
        with tempfile.TemporaryDirectory() as folder:
            publish("images-rate", rate(given.data, Path(folder)), given.write)
    frame = pl.read_parquet(given.data / "cifar10_jpeg.parquet")[:ROWS]
    images = frame["image"].to_list()
    for part in accuracy, paper:
        if given.only in (None, part.__name__):
            codes = np.unique(frame["label"].to_numpy(), return_inverse=True)[1]
            rows = Rows(Recorded.of(None, "images").embed(images), codes)
            publish(f"images-{part.__name__}", part(images, rows, given.seeds), given.write)


if __name__ == "__main__":
    main()
