"""What workers send each other, and a model of it. Counts need no cluster, so ranks are threads.

`python -m benchmarks.traffic 100` also counts at 100 workers, which takes about 4 GB of memory.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

import numpy as np

import glassboost as gb
from benchmarks.measure import print_header, print_row
from benchmarks.workloads import LOGISTIC, dense_table
from glassboost.cluster.butterfly import Butterfly, levels_of
from glassboost.cluster.job import prepare_job
from glassboost.cluster.links import LinkError
from glassboost.cluster.network import Network
from glassboost.cluster.shares import Share
from glassboost.grow.row_split import feature_shares

DEPTH = 6
PARAMS = {"objective": LOGISTIC, "max_depth": DEPTH, "tree_method": "hist", "nthread": 1}
# One for the gradients' scale, and at each depth one for histograms and one for the best splits.
EXCHANGES = 1 + 2 * DEPTH
# The roots and the smaller children.
HISTOGRAMS = 2 ** (DEPTH - 1)
# Besides bins, a partner gets each node's best split and row count, and each histogram's total.
OTHER_BYTES = (2**DEPTH - 1) * (48 + 8) + HISTOGRAMS * 16
# These are assumed: a network of 10 Gbit/s, and a worker's time to send one message and take one.
BYTES_A_SECOND, SECONDS_A_HOP, SECONDS_A_MESSAGE = 1.25e9, 1e-4, 5e-5


class Counts(NamedTuple):
    """Each is (workers, 3): bytes, messages and hops."""

    before: np.ndarray
    first_round: np.ndarray
    later_round: np.ndarray


class Modelled(NamedTuple):
    """One round.

    n_bytes, n_messages : what the busiest worker sends
    serial_bytes : the sum over the levels of the most that one worker sends or receives
    """

    n_bytes: float
    n_messages: int
    n_hops: int
    serial_bytes: float

    @property
    def seconds(self):
        waits = self.n_hops * SECONDS_A_HOP + self.serial_bytes / BYTES_A_SECOND
        return waits + self.n_messages * SECONDS_A_MESSAGE


def on_ranks(size, job, timeout=600):
    """Return each rank's future of `job(collective)`."""
    network = Network(timeout=timeout)
    members = [Butterfly(network) for _ in range(size)]
    addresses = [member.address for member in members]

    def run(rank):
        with closing(members[rank]) as member:
            member.join(rank, addresses)
            return job(member)

    with ThreadPoolExecutor(size) as pool:
        return [pool.submit(run, rank) for rank in range(size)]


def results_on_ranks(size, job):
    """Return each rank's result, or raise the error that made the others fail."""
    futures = on_ranks(size, job)
    for future in futures:
        if not isinstance(future.exception(), LinkError):
            future.result()
    return [future.result() for future in futures]


class Meter(gb.callback.TrainingCallback):
    """Notes a worker's counts before the first round, and after each."""

    def __init__(self, peers):
        self.peers, self.readings = peers, []

    def before_iteration(self, model, epoch, evals_log):
        return epoch == 0 and self.after_iteration(model, epoch, evals_log)

    def after_iteration(self, model, epoch, evals_log):
        self.readings.append((*self.peers.traffic(), self.peers.n_hops))
        return False


def count(X, y, n_workers, rounds, splits_columns=False, **params):
    def run(peers):
        meter = Meter(peers)
        job, _ = prepare_job(
            PARAMS | params, rounds, [], None, False, [meter], splits_columns=splits_columns
        )
        data, label = (np.array_split(array, n_workers)[peers.rank] for array in (X, y))
        job.run([Share({"data": [data], "label": [label]})], 1, peers, post=print)
        return meter.readings

    before, first, *_, last = np.array(results_on_ranks(n_workers, run)).swapaxes(0, 1)
    return Counts(before, first - before, (last - first) / (rounds - 1))


def fitted_size(counts, n_rows):
    """Return the bytes of a round's packed histograms, as a function of the rows summed in them.

    It is a line in the logarithm of the rows, through `counts`, which are by number of workers.
    Those have one level, so each worker sends all of its own histograms but for its share.
    """
    sizes = [
        each.later_round[:, 0].sum() / (n_workers - 1) - n_workers * OTHER_BYTES
        for n_workers, each in counts.items()
    ]
    slope, intercept = np.polyfit(np.log([n_rows / n_workers for n_workers in counts]), sizes, 1)
    return lambda rows: intercept + slope * np.log(rows)


def model(n_workers, n_rows, cuts, size_of):
    """At each level a worker sends each partner that group's share of the histograms it holds."""
    edges = cuts.slot_offsets[feature_shares(cuts, n_workers)] / cuts.slot_offsets[-1]
    levels = [levels_of(rank, n_workers) for rank in range(n_workers)]
    n_levels = max(map(len, levels))
    sent, received, messages = np.zeros((3, n_levels, n_workers))
    for rank, own in enumerate(levels):
        rows = n_rows / n_workers
        for depth, level in enumerate(own):
            for partner, group in level.partners.items():
                n_bytes = size_of(rows) * (edges[group.stop] - edges[group.start]) + OTHER_BYTES
                sent[depth, rank] += n_bytes
                received[depth, partner] += n_bytes
            messages[depth, rank] = DEPTH * len(level.partners) + (DEPTH + 1) * len(level.clients)
            rows = n_rows / len(level.own_group)
    serial_bytes = np.maximum(sent, received).max(axis=1).sum()
    busiest = sent.sum(axis=0).max(), int(messages.sum(axis=0).max())
    return Modelled(*busiest, EXCHANGES * n_levels, serial_bytes)


def print_counts(name, counts):
    megabytes = [each[:, 0].max() / 1e6 for each in counts]
    _, n_messages, n_hops = counts.later_round.max(axis=0)
    of_all = counts.later_round[:, 0].sum() / 1e6
    print_row(name, len(counts.before), *megabytes, f"{n_messages:g}", f"{n_hops:g}", of_all)


def main(n_rows=200_000, more_workers=(), rounds=10):
    X, y = dense_table(n_rows)
    print_header(
        "Training", "Workers", "Busiest worker: MB before the first round", "MB in the first",
        "MB a later round", "Messages", "Hops", "All workers: MB a round",
    )  # fmt: skip
    counts = {}
    for n_workers in (2, 4, 8, 16, *more_workers):
        counts[n_workers] = count(X, y, n_workers, rounds)
        print_counts("Row split", counts[n_workers])
    print_counts("Row split, `approx`", count(X, y, 8, rounds, tree_method="approx"))
    for n_workers in (2, 8):
        print_counts("Column split", count(X, y, n_workers, rounds, splits_columns=True))

    cuts = gb.DMatrix(X).binned(256, 1).cuts
    size_of = fitted_size({n_workers: counts[n_workers] for n_workers in (2, 4, 8)}, n_rows)
    print_header(
        "Model", "Workers", "Busiest worker: MB a round", "Counted", "Messages", "Hops",
        "MB in series", "Milliseconds a round",
    )  # fmt: skip
    cases = [("This table", n_workers, size_of) for n_workers in sorted({*counts, 100})]
    cases.append(("Every bin in 16 bytes", 100, lambda _: 16 * HISTOGRAMS * len(cuts.values)))
    for name, n_workers, size in cases:
        found, counted = model(n_workers, n_rows, cuts, size), ""
        if size is size_of and n_workers in counts:
            counted = counts[n_workers].later_round[:, 0].max() / 1e6
        print_row(
            name, n_workers, found.n_bytes / 1e6, counted, found.n_messages, found.n_hops,
            found.serial_bytes / 1e6, f"{1e3 * found.seconds:.0f}",
        )  # fmt: skip


if __name__ == "__main__":
    main(more_workers=[int(word) for word in sys.argv[1:]])
