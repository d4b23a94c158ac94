"""Find the rule whose rows give a model's covers."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from glassboost.replaying.draw_evidence import DrawEvidence
from glassboost.replaying.sources.xgboost import dart
from glassboost.replaying.sources.xgboost.sampling import guesses
from glassboost.replaying.sources.xgboost.sampling.covers import DECISIVE, Covers, Misfit
from glassboost.replaying.sources.xgboost.sampling.drops import with_dart
from glassboost.replaying.sources.xgboost.sampling.restarts import with_restarts
from glassboost.replaying.sources.xgboost.sampling.rule import OWN, Rule, TreeDraw
from glassboost.replaying.sources.xgboost.sampling.subsample import MAX_SPREADS, fit_subsample
from glassboost.replaying.sources.xgboost.sampling.walk import walk

# The trees at the start and at the end of a model are tested until they have this many covers.
_ENOUGH_COVERS, _MOST_TREES = 30, 12
# A mean misfit that leaves no room for a wrong tree among them.
_SURELY_RIGHT = 0.1
# Above this, too few rows are left out to tell one draw from another.
_LARGEST_GUESS = 0.995


class RowSearch:
    def __init__(self, evidence: DrawEvidence) -> None:
        self._evidence, self._covers, model = evidence, Covers(evidence), evidence.model
        self._first = self._covers.of(0, 0)
        # After its first round, dart's hessians depend on its drops.
        self._drops_trees = dart.drops_trees(model, evidence.library_params)
        self._n_rounds = 1 if self._drops_trees else model.n_rounds
        self._n_trees = model.iteration_indptr[self._n_rounds]
        self._share, given = self._first.share, evidence.params.subsample
        if given < 1 and abs(given - self._share) < MAX_SPREADS * self._first.spread:
            self._share = given

    @property
    def looks_sampled(self) -> bool:
        is_given = self._share == self._evidence.params.subsample
        return self._first.looks_sampled and (is_given or self._share < _LARGEST_GUESS)

    def rules(self) -> list[Rule]:
        """Return the rules that fit. They differ only in how they would sample columns."""
        for guess in guesses.for_rows(self._evidence):
            begun = self._on_first_tree(replace(guess, subsample=self._share))
            if begun and (rules := self._complete(begun)):
                return rules
        return []

    def _on_first_tree(self, rule: Rule) -> Rule | None:
        """Return the rule if it fits the first tree, with a share that suits that tree."""
        evidence, trials = self._evidence, [rule]
        if guesses.columns_shift_rows(rule, evidence):  # Some draw their columns first.
            trials = [replace(rule, shares=(share, 1.0, 1.0)) for share in (1.0, 0.5)]
        if evidence.library_params.get("skip_drop") and not rule.has_one_stream:
            trials = [replace(each, dart_words=(2,)) for each in trials]
        for trial in trials:
            if self._misfit(trial, range(1)).is_close:
                if self._is_exact(trial, range(1)):
                    return rule
                share = fit_subsample(self._draws(trial, range(1)), self._covers)
                fitted = replace(trial, subsample=share or rule.subsample)
                is_better = self._is_exact(fitted, range(1))
                return replace(rule, subsample=fitted.subsample) if is_better else rule
        return None

    def _variants(self, rule: Rule) -> Iterator[Rule]:
        """Yield the rule with each way of sampling columns that would give other rows."""
        evidence = self._evidence
        shifts = guesses.columns_shift_rows(rule, evidence)
        needs_history = dart.asks_for_drops(evidence.library_params) and rule.method != OWN
        for shares in guesses.stages(rule, evidence) if shifts else [rule.shares]:
            staged = replace(rule, shares=shares)
            for limited in guesses.limits(staged, evidence) if shifts else [staged]:
                variant, history = with_dart(limited, evidence)
                if history or not (self._drops_trees and needs_history):
                    yield variant

    def _complete(self, begun: Rule) -> list[Rule]:
        """Return the variants of a rule that fit the model from its first tree to its last."""
        at_start, at_end = self._tested_trees(1), self._tested_trees(-1)
        rules = self._closest(list(self._variants(begun)), at_start)
        if not rules:
            return []
        if self._misfit(rules[0], at_start).is_close:
            rules = self._closest(rules, at_end)
        if self._fits(rules[0], at_start) and self._fits(rules[0], at_end):
            if not self._is_no_chance(rules[0], at_start, at_end):
                return []
        elif restarted := with_restarts(rules[0], self._evidence, self._covers, self._n_rounds):
            rules = [restarted]
        else:
            return []
        share = self._fitted_share(rules[0], at_start)
        return [replace(rule, subsample=share) for rule in rules]

    def _closest(self, rules: list[Rule], trees: range) -> list[Rule]:
        if len(rules) < 2:
            return rules
        misfits = [self._misfit(rule, trees).total for rule in rules]
        return [rule for rule, misfit in zip(rules, misfits, strict=True) if misfit == min(misfits)]

    def _fits(self, rule: Rule, trees: range) -> bool:
        return self._misfit(rule, trees).mean < _SURELY_RIGHT or self._is_exact(rule, trees)

    def _is_no_chance(self, rule: Rule, at_start: range, at_end: range) -> bool:
        later = range(max(at_start.stop, at_end.start), at_end.stop)
        misfit = self._misfit(rule, at_start).plus(self._misfit(rule, later))
        params = self._evidence.params
        is_given = (rule.subsample, rule.starts[0].seed) == (params.subsample, params.seed)
        return misfit.log_chance < DECISIVE or (is_given and self._is_exact(rule, at_start))

    def _tested_trees(self, direction: int) -> range:
        """Return the first few trees, or with a direction of -1 the last few."""
        trees = self._evidence.model.trees[: self._n_trees][::direction]
        count, n_covers = 0, 0
        while count < min(len(trees), _MOST_TREES) and n_covers < _ENOUGH_COVERS:
            count, n_covers = count + 1, n_covers + trees[count].n_nodes // 2
        return range(count) if direction > 0 else range(len(trees) - count, len(trees))

    def _draws(self, rule: Rule, trees: range) -> Iterator[tuple[int, int, TreeDraw]]:
        return islice(
            walk(rule, self._evidence.model, self._evidence.data), trees.start, trees.stop
        )

    def _misfit(self, rule: Rule, trees: range) -> Misfit:
        total = Misfit()
        for iteration, index, draw in self._draws(rule, trees):
            assert draw.tickets
            covers = self._covers.of(iteration, index)
            total = total.plus(covers.misfit(draw.tickets, rule.threshold))
        return total

    def _is_exact(self, rule: Rule, trees: range) -> bool:
        return all(
            draw.tickets and self._covers.of(at, index).is_exact(draw.tickets, rule.threshold)
            for at, index, draw in self._draws(rule, trees)
        )

    def _fitted_share(self, rule: Rule, at_start: range) -> float:
        is_given = rule.subsample == self._evidence.params.subsample
        if is_given and self._is_exact(rule, at_start):
            return rule.subsample
        draws = self._draws(rule, range(self._n_trees))
        if share := fit_subsample(draws, self._covers):
            return share
        if is_given:
            return rule.subsample
        # Some hessians differ, so no share is exact.
        rounded = (round(rule.subsample, digits) for digits in (1, 2, 3))
        close = (s for s in rounded if s < 1 and abs(s - rule.subsample) < 3 * self._first.spread)
        return next(close, rule.subsample)
