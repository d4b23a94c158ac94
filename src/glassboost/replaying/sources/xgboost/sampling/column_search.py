"""Find the rule whose columns hold the features of a model's splits.

A sample is the start of a shuffled pool. So the last stage that samples can be tested at nearly its
whole pool, and then made as small as the splits allow. An earlier stage's size changes the later
pools, so its sizes are tried one by one.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from glassboost.grow.builder import KnownDraws
from glassboost.replaying.draw_evidence import MAX_CHANCE, DrawEvidence, log_chance_of_splits
from glassboost.replaying.sources.xgboost.sampling import guesses
from glassboost.replaying.sources.xgboost.sampling.drops import with_dart
from glassboost.replaying.sources.xgboost.sampling.guesses import count_of, share_of
from glassboost.replaying.sources.xgboost.sampling.rule import COLUMN_SHARES, OWN, Rule, Shares
from glassboost.replaying.sources.xgboost.sampling.walk import walk

# Some thousand rules may be tried, so a guess must be this unlikely to fit by chance.
_DECISIVE, _DECISIVE_FOR_ONE_SEED = math.log(1e-7), math.log(1e-5)
# A wrong sample of nearly all columns would hold the splits for too long.
_LARGEST_SHARE = 0.95
_MOST_SIZES, _TREES_WEIGHED, _ROUNDS_BEFORE_A_MISS = 24, 200, 4


class Found(NamedTuple):
    """is_loose : a sample of one more column would fit nearly as well"""

    rule: Rule
    is_loose: bool = False


class ColumnSearch:
    def __init__(self, evidence: DrawEvidence, is_seed_known: bool) -> None:
        self._evidence, self._model = evidence, evidence.model
        self._decisive = _DECISIVE_FOR_ONE_SEED if is_seed_known else _DECISIVE

    def as_given(self, rule: Rule, may_restart: bool) -> Found | None:
        """Test a rule whose shares are all known, with each standard library and set of limits."""
        rules = [
            with_dart(replace(each, divides=divides), self._evidence)[0]
            for divides in (rule.divides, not rule.divides)
            for each in (guesses.limits(rule, self._evidence) if may_restart else [rule])
        ]
        for each in rules:
            if self._first_miss(each) is None:
                return Found(each)
        restarted = self._with_restarts(rules[0]) if may_restart else None
        return Found(restarted) if restarted else None

    def fitted(self, rule: Rule) -> Found | None:
        """Fit the shares that are 0 in `rule`."""
        last = max(stage for stage, share in enumerate(rule.shares) if share < 1)
        for shares in self._sizes(rule, 0, last):
            trial = replace(rule, shares=shares)
            if rule.shares[last]:
                found = Found(trial) if self._first_miss(trial) is None else None
            else:
                found = self._with_least_share(trial, last)
            if found and self.is_no_chance(found.rule):
                return self._with_later_stages(found, last)
        return None

    def _with_later_stages(self, found: Found, last: int) -> Found:
        """If later stages do not shift the earlier ones' draws, those fit without them."""
        rule = found.rule
        if rule.method != OWN and (rule.method != "exact" or rule.has_one_stream):
            return found
        for stage in range(last + 1, len(rule.shares)):
            if COLUMN_SHARES[stage] in self._evidence.given:
                continue
            more = self._with_least_share(found.rule, stage)
            if more and self._log_chance(more.rule) - self._log_chance(found.rule) < self._decisive:
                found = Found(more.rule, more.is_loose or found.is_loose)
        return found

    def is_no_chance(self, rule: Rule) -> bool:
        return self._log_chance(rule, self._decisive) < self._decisive

    def _pool(self, shares: Shares, stage: int) -> int:
        pool = self._model.schema.n_columns
        for share in shares[:stage]:
            pool = count_of(share, pool)
        return pool

    def _sizes(self, rule: Rule, stage: int, last: int) -> Iterator[Shares]:
        """Yield the shares with each size for the stages from `stage` until before `last`."""
        if stage == last:
            yield rule.shares
            return
        pool, shares = self._pool(rule.shares, stage), [rule.shares[stage]]
        if not rule.shares[stage]:
            counts = range(self._least_tree_count(rule) if stage == 0 else 2, pool)
            if stage and len(counts) > _MOST_SIZES:
                counts = range(0)
            usual = [count_of(step / 10, pool) for step in range(1, 10)]
            tried = [count for count in usual if counts.start <= count < pool]
            tried = list(dict.fromkeys([*tried, *counts[:_MOST_SIZES]]))
            shares = [share_of(count, pool) for count in tried]
        for share in shares:
            yield from self._sizes(_with_share(rule, stage, share), stage + 1, last)

    def _least_tree_count(self, rule: Rule) -> int:
        """The first tree's sample does not depend on the later stages."""
        pool = self._model.schema.n_columns

        def fits(count: int) -> bool:
            only_trees = replace(rule, shares=(share_of(count, pool), 1.0, 1.0))
            return self._first_miss(only_trees, 1) is None

        return 2 + bisect_left(range(2, pool), True, key=fits)

    def _with_least_share(self, rule: Rule, stage: int) -> Found | None:
        pool = self._pool(rule.shares, stage)

        def sized(count: int) -> Rule:
            return _with_share(rule, stage, share_of(count, pool))

        def fits(count: int) -> bool:
            return self._first_miss(sized(count)) is None

        most = int(_LARGEST_SHARE * pool)
        if not (most and fits(most)):
            return None
        count = 1 + bisect_left(range(1, most), True, key=fits)
        if count + 1 == pool:
            return Found(sized(count))
        odds = self._log_chance(sized(count)) - self._log_chance(sized(count + 1))
        return Found(sized(count), is_loose=odds > math.log(MAX_CHANCE))

    def _first_miss(self, rule: Rule, n_trees: int | None = None) -> int | None:
        """Return the first round with a split on a feature that was not drawn."""
        draws = islice(walk(rule, self._model, self._evidence.data), n_trees)
        return next((iteration for iteration, _, draw in draws if not draw.holds_splits), None)

    def _log_chance(self, rule: Rule, enough: float = -math.inf, first_round: int = 0) -> float:
        """Return that of the splits from `first_round` until the first miss."""
        total, start = 0.0, self._model.iteration_indptr[first_round]
        draws = islice(walk(rule, self._model, self._evidence.data), start, start + _TREES_WEIGHED)
        for _, index, draw in draws:
            if total < enough or not draw.holds_splits or draw.columns is None:
                break
            of_nodes = None if draw.node_columns is None else [draw.node_columns]
            known = KnownDraws(None, draw.columns[None], of_nodes)
            total += log_chance_of_splits([self._model.trees[index]], known) or 0.0
        return total

    def _with_restarts(self, rule: Rule) -> Rule | None:
        """Find the rounds in which a new training went on. A wrong sample may hold a few trees."""
        enough = math.log(MAX_CHANCE)
        while (miss := self._first_miss(rule)) is not None:
            latest = rule.starts[-1].iteration
            if self._log_chance(rule, enough, latest) >= enough:
                return None
            rounds = range(miss, max(latest, miss - _ROUNDS_BEFORE_A_MISS), -1)
            others = [
                rule.with_start(each)
                for at in rounds
                for each in guesses.restarts(rule, at, self._evidence)
            ]
            reached = [self._first_miss(each) or self._model.n_rounds for each in others]
            if max(reached, default=0) <= miss:
                return None
            rule = others[reached.index(max(reached))]
        latest = rule.starts[-1].iteration
        return rule if self._log_chance(rule, 2 * enough, latest) < 2 * enough else None


def _with_share(rule: Rule, stage: int, share: float) -> Rule:
    return replace(rule, shares=(*rule.shares[:stage], share, *rule.shares[stage + 1 :]))
