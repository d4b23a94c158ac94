"""Slips about rows: the data also holds the validation rows, which training did not have."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array, Longs
from glassboost.replaying.slip import Slip
from glassboost.replaying.slips.screen import Candidate, Screen, TreeRows, covered_share

# The likeliest come first, because a large table has time for only a few.
_SEEDS = (42, 0, 1, 123, 7, 2, 1234, 10, 101, 2023, 2024, 2025, 3, 4, 5, 12, 13, 100)
_HELD_OUT = (0.2, 0.25, 0.3, 0.1, 0.33, 0.15, 0.4, 0.5, 1 / 3, 0.35, 0.05)
_ROWS_TO_SCORE, _FEWEST_SPLITS, _MOST_SPLITS = 10_000_000, 24, 400
_LEAVES_TO_SHORTLIST = 100
_REMEDY = "Replay it with only those rows, in that order, and without the validation rows."

Split = tuple[str, Longs]


def candidates(screen: Screen, data: DMatrix, trees: list[TreeRows]) -> Iterator[Candidate]:
    """`trees` are the screen's reading of `data`."""
    n_rows, share = data.num_row(), covered_share(trees) if screen.has_covers else None
    sizes = _plausible_sizes(screen, share, n_rows)
    if sizes is None or data.meta.group_ptr is not None:
        return
    splits = chain(_ends(screen, trees[0], sizes), _shuffled(screen, data, sizes))
    n_splits = np.clip(_ROWS_TO_SCORE // n_rows, _FEWEST_SPLITS, _MOST_SPLITS)
    n_leaves = np.cumsum([len(tree.covers) for tree in trees])
    first_trees = trees[: np.searchsorted(n_leaves, _LEAVES_TO_SHORTLIST) + 1]
    scored = (
        (_misfit(screen, first_trees, rows), trained, rows)
        for trained, rows in islice(splits, n_splits)
        if 0 < len(rows) < n_rows
    )
    best: list[tuple[float, str, Longs]] = []
    for each in scored:  # Only the best few keep their rows in memory.
        if not any(np.array_equal(each[2], other[2]) for other in best):
            best = sorted([*best, each], key=lambda found: found[0])[:5]
        if best[0][0] < 1e-6:
            break
    for _, trained, rows in best:
        misfit = _misfit(screen, trees, rows)
        yield Candidate(Slip("rows", trained, _REMEDY), misfit, partial(data.slice, rows))


def _misfit(screen: Screen, trees: list[TreeRows], rows: Longs) -> float:
    """Heads of many lengths fit a sample about alike, so a known `subsample` counts too."""
    trees, subsample = (
        [t.taken(rows) for t in trees],
        screen.plan.given.settings.get("subsample", 1),
    )
    misfit = screen.misfit(trees)
    if screen.has_covers and subsample < 1:
        n_leaves = sum(len(tree.covers) for tree in trees)
        misfit += (covered_share(trees) / subsample - 1) ** 2 * len(rows) / n_leaves
    return misfit


def _plausible_sizes(screen: Screen, share: float | None, n_rows: int) -> list[float] | None:
    """Return the usual held-out shares that suit the covers, or None if no rows are to spare."""
    if share is None:
        return list(_HELD_OUT)
    plan, noise = screen.plan, 0.005 + 2 / math.sqrt(n_rows)
    subsample = plan.given.settings.get("subsample")
    if not share < 0.9999 or (subsample and subsample < 1 and share > subsample - noise / 4):
        return None
    expected = 1 - share / (subsample or 1)
    near = [size for size in _HELD_OUT if abs(size - expected) < noise + 0.02]
    if subsample and near:
        return near
    return list(dict.fromkeys([*near, *(size for size in _HELD_OUT if size < 1 - share)]))


def _ends(screen: Screen, first: TreeRows, sizes: list[float]) -> Iterator[Split]:
    """Yield heads and tails of the table: the one that adds up to the root's cover comes first."""
    n_rows = len(first.hess)
    for end, hess in (("first", first.hess), ("last", first.hess[::-1])):
        counts = []
        if screen.has_covers:
            total = first.covers.sum() / screen.plan.given.settings.get("subsample", 1)
            count = int(np.abs(np.cumsum(hess) - total).argmin()) + 1
            counts = [count, int(float(f"{count:.2g}")), int(float(f"{count:.1g}"))]
        for size in sizes:
            counts += [n_rows - math.ceil(size * n_rows), n_rows - int(size * n_rows)]
        for count in dict.fromkeys(counts):
            rows = np.arange(count) + (0 if end == "first" else n_rows - count)
            yield f"on only the {end} {count:,} of these {n_rows:,} rows", rows


def _shuffled(screen: Screen, data: DMatrix, sizes: list[float]) -> Iterator[Split]:
    n_rows, label = data.num_row(), data.meta.label
    has_classes = screen.plan.params.objective.startswith(("binary:", "multi:"))
    for seed in _SEEDS:
        order = np.random.RandomState(seed).permutation(n_rows)  # As scikit-learn and pandas do.
        for size in sizes:
            options = f"test_size={size:.6g}, random_state={seed}"
            splits = {f"train_test_split({options})": order[math.ceil(size * n_rows) :]}
            if has_classes and label is not None:
                splits[f"train_test_split({options}, stratify=y)"] = _stratified(label, size, seed)
            sampled = order[: round((1 - size) * n_rows)]
            splits[f"sample(frac={1 - size:.6g}, random_state={seed})"] = sampled
            for call, rows in splits.items():
                yield f"on only {len(rows):,} of these {n_rows:,} rows, those of {call}", rows


def _stratified(label: Array, size: float, seed: int) -> Longs:
    """Return no rows if scikit-learn is absent, or a class is too small for it to split."""
    try:
        from sklearn.model_selection import StratifiedShuffleSplit

        splitter = StratifiedShuffleSplit(1, test_size=size, random_state=seed)
        rows: Longs = next(splitter.split(label, label[:, 0]))[0]
    except (ImportError, ValueError):
        return np.zeros(0, np.int64)
    return rows
