"""All that the samples of a training depend on, besides its trees and the size of its data."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from glassboost.foundation.arrays import Bools, Doubles

OWN = "glassboost"
METHODS = ("hist", "approx", "exact")
# Each of these releases changed the order of the draws.
RELEASES = ("1.7", "2.0", "2.1", "3.3", "3.5")
COLUMN_SHARES = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
MAX_SKIP = 3

Shares = tuple[float, ...]


class Start(NamedTuple):
    """The round in which a training began, or went on from an earlier model.

    is_seeded : the generator began anew. If not, it went on from the earlier training.
    skip : how many words were spent before the round
    """

    iteration: int
    seed: int
    is_seeded: bool = True
    skip: int = 0


@dataclass(frozen=True)
class Rule:
    """method : one of `METHODS`, or `OWN` for any of glassboost's
    shares : of the columns, by tree, by level and by node
    divides : the library was built with GCC before release 11
    max_depth, max_leaves, min_child_weight, is_lossguide : they decide which nodes draw columns
    dart_words : by round, how many words dart spent on its drops
    """

    method: str
    release: str
    starts: tuple[Start, ...]
    subsample: float = 1.0
    shares: Shares = (1.0, 1.0, 1.0)
    seed_per_iteration: bool = False
    divides: bool = False
    max_depth: int = 0
    max_leaves: int = 0
    min_child_weight: float = 0.0
    is_lossguide: bool = False
    dart_words: tuple[int, ...] = ()

    @property
    def samples_columns(self) -> bool:
        return min(self.shares) < 1

    @property
    def has_one_stream(self) -> bool:
        """Whether each sample of columns is seeded with a word of the learner's generator."""
        return self.method != OWN and self.release >= "3.3"

    @property
    def flips_coins(self) -> bool:
        """Whether each row takes two words of the learner's generator."""
        return self.method == "exact" or (self.method, self.release) == ("approx", "1.7")

    @property
    def threshold(self) -> float:
        """A row is sampled if its ticket is below this."""
        return self.subsample if self.method == OWN else float(np.float32(self.subsample))

    def with_start(self, start: Start) -> "Rule":
        return replace(self, starts=(*self.starts, start))

    def to_json(self) -> dict[str, Any]:
        entries = asdict(self) | dict(zip(COLUMN_SHARES, self.shares, strict=True))
        del entries["shares"]
        starts = [int(value) for start in self.starts for value in start]
        return entries | {"starts": starts, "dart_words": list(self.dart_words)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], n_trees: int) -> "Rule":
        """Refuse values that would make a kernel read out of bounds, or run for ever."""
        starts = np.reshape(stored["starts"], (-1, len(Start._fields))).astype(np.int64).tolist()
        rule = cls(
            stored["method"],
            stored["release"],
            tuple(map(Start._make, starts)),
            float(stored["subsample"]),
            tuple(float(stored[name]) for name in COLUMN_SHARES),
            bool(stored["seed_per_iteration"]),
            bool(stored["divides"]),
            int(stored["max_depth"]),
            int(stored["max_leaves"]),
            float(stored["min_child_weight"]),
            bool(stored["is_lossguide"]),
            tuple(map(int, stored["dart_words"])),
        )
        if not (
            rule.method in (*METHODS, OWN)
            and rule.release in RELEASES
            and rule.starts[0].iteration == 0
            and rule.starts[0].is_seeded
            and all(0 <= s.skip <= MAX_SKIP for s in rule.starts)
            and all(0 <= share <= 1 for share in (rule.subsample, *rule.shares))
            and all(0 <= limit < 2**31 for limit in (rule.max_depth, rule.max_leaves))
            and all(0 <= count <= 2 * n_trees + 8 for count in rule.dart_words)
        ):
            raise ValueError(f"{rule} is not a way of sampling.")
        return rule


class RowTickets(NamedTuple):
    """A number in [0, 1) for each row, drawn on request. Equal keys mean equal tickets."""

    key: Hashable
    draw: Callable[[], Doubles]


class TreeDraw(NamedTuple):
    """One tree's samples. None stands for all.

    columns : (features,)
    node_columns : (nodes, features)
    holds_splits : each split's feature is among its node's columns
    """

    tickets: RowTickets | None
    columns: Bools | None
    node_columns: Bools | None
    holds_splits: bool
