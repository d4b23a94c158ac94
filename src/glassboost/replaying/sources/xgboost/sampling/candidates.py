"""Offer the replay the draws that a model's covers and splits bear out."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from glassboost.replaying.draw_evidence import DrawEvidence
from glassboost.replaying.draws import Recipe
from glassboost.replaying.sources.xgboost.sampling import guesses
from glassboost.replaying.sources.xgboost.sampling.column_search import ColumnSearch, Found
from glassboost.replaying.sources.xgboost.sampling.drops import with_dart
from glassboost.replaying.sources.xgboost.sampling.row_search import RowSearch
from glassboost.replaying.sources.xgboost.sampling.rule import COLUMN_SHARES, OWN, Rule
from glassboost.replaying.sources.xgboost.sampling.walk import walk


def draw_candidates(evidence: DrawEvidence) -> Iterator[Recipe]:
    params, rules = evidence.params, list[Rule]()
    is_uniform, is_sampled = params.sampling_method == "uniform", params.subsample < 1
    if "cover" in evidence.model.lacks:
        if is_sampled and is_uniform:  # Only a replay can test them, by the leaves.
            yield from _untested_rows(evidence)
    elif is_uniform and (is_sampled or "subsample" not in evidence.given):
        search = RowSearch(evidence)
        is_sampled = search.looks_sampled
        rules = search.rules() if is_sampled else []
    if rules:
        found = _columns_with_rows(rules, evidence)
        yield _recipe(found.rule if found else rules[0], True, found, evidence)
    elif found := _columns_alone(is_sampled, evidence):
        yield _recipe(found.rule, False, found, evidence)


def _untested_rows(evidence: DrawEvidence) -> Iterator[Recipe]:
    search, rules = ColumnSearch(evidence, is_seed_known=True), guesses.trainers(evidence)
    for rule in rules:
        if rule.samples_columns and (found := search.as_given(rule, may_restart=False)):
            yield replace(_recipe(found.rule, True, found, evidence), is_tested=False)
    by_rows = {tuple(_row_keys(rule, evidence, 2)): rule for rule in reversed(rules)}
    for rule in reversed(by_rows.values()):
        yield replace(_recipe(rule, True, None, evidence), is_tested=False)


def _row_keys(rule: Rule, evidence: DrawEvidence, n_trees: int | None = None) -> list[Hashable]:
    draws = islice(walk(rule, evidence.model, evidence.data), n_trees)
    return [draw.tickets and draw.tickets.key for _, _, draw in draws]


def _with_same_rows(rules: list[Rule], evidence: DrawEvidence) -> Iterator[Rule]:
    """Yield the rules, then those of other methods and releases that differ only in the columns."""
    yield from rules
    rule = rules[0]
    if rule.method == OWN or rule.flips_coins or rule.has_one_stream:
        return
    keys = _row_keys(rule, evidence)
    for trainer in guesses.trainers(evidence):
        other = replace(rule, method=trainer.method, release=trainer.release)
        is_alike = not (other == rule or other.flips_coins or other.has_one_stream)
        if is_alike and _row_keys(other, evidence) == keys:
            yield other


def _columns_with_rows(rules: list[Rule], evidence: DrawEvidence) -> Found | None:
    search = ColumnSearch(evidence, is_seed_known=True)
    for rule in _with_same_rows(rules, evidence):
        if guesses.columns_shift_rows(rule, evidence):  # The rows have shown which stages sample.
            variants = [rule]
        else:
            variants = [
                variant
                for shares in guesses.stages(rule, evidence)
                for variant in guesses.limits(replace(rule, shares=shares), evidence)
            ]
        for variant in variants:
            if 0 in variant.shares:
                found = search.fitted(variant)
            else:
                found = search.as_given(variant, False) if variant.samples_columns else None
            if found:
                return found
    return None


def _columns_alone(samples_rows: bool, evidence: DrawEvidence) -> Found | None:
    search, trainers = ColumnSearch(evidence, is_seed_known=False), guesses.trainers(evidence)
    trainers = [replace(rule, subsample=0.5 if samples_rows else 1.0) for rule in trainers]
    seeds, is_given = guesses.seeds(evidence), trainers[0].samples_columns
    for seed in seeds if is_given else ():
        for rule in trainers if seed in seeds[: guesses.N_LIKELIEST_SEEDS] else trainers[:1]:
            found = search.as_given(guesses.seeded(rule, seed), may_restart=True)
            is_expected = rule is trainers[0] and seed == seeds[0]
            if found and (is_expected or search.is_no_chance(found.rule)):
                return found
    if evidence.given >= {*COLUMN_SHARES}:
        return None
    # Most models without parameters sample no columns, and each of them pays for these guesses.
    for seed in seeds[:1] if "seed" in evidence.given else seeds:
        is_likely = seed in seeds[: guesses.N_LIKELIEST_SEEDS]
        for trainer in _main_trainers(trainers) if is_likely else trainers[:1]:
            for shares in guesses.stages(trainer, evidence):
                if 0 not in shares or shares.count(0) > (2 if is_likely else 1):
                    continue
                rule = replace(guesses.seeded(trainer, seed), shares=shares)
                for variant in guesses.limits(rule, evidence) if is_likely else [rule]:
                    if found := search.fitted(with_dart(variant, evidence)[0]):
                        return found
    return None


def _main_trainers(trainers: list[Rule]) -> list[Rule]:
    """Return the likeliest, and an earlier release whose model a later one may have saved."""
    first = trainers[0]
    if not first.has_one_stream:
        return [first]
    return [first, replace(first, release="2.1")]


def _recipe(rule: Rule, has_rows: bool, columns: Found | None, evidence: DrawEvidence) -> Recipe:
    params: dict[str, Any] = {"seed": rule.starts[-1].seed}
    if has_rows:
        params["subsample"] = rule.subsample
    if columns:
        params |= {n: s for n, s in zip(COLUMN_SHARES, rule.shares, strict=True) if s < 1}
    rule, history = with_dart(rule, evidence)
    return Recipe(
        rule.to_json(),
        has_rows,
        columns is not None,
        params,
        is_tested=True,
        is_loose=bool(columns and columns.is_loose),
        drop_history=history,
    )
