"""Dart's drops come from the generator that also samples, so each shifts the other."""

from dataclasses import replace

import numpy as np

from glassboost.replaying.draw_evidence import DrawEvidence
from glassboost.replaying.drops import Drop, DropHistory
from glassboost.replaying.sources.xgboost import dart
from glassboost.replaying.sources.xgboost.sampling.rule import OWN, Rule
from glassboost.replaying.sources.xgboost.sampling.sampler import XGBoostSampler
from glassboost.replaying.sources.xgboost.sampling.walk import sampler_for
from glassboost.replaying.trees import trees_of


def with_dart(rule: Rule, evidence: DrawEvidence) -> tuple[Rule, DropHistory | None]:
    """Return the rule with the words that dart spent, and its drops if they give the weights."""
    model, settings = evidence.model, evidence.library_params
    is_dart = model.is_dart or settings.get("booster") == "dart"
    if rule.release >= "3.3":
        is_dart = dart.asks_for_drops(settings) or bool(settings.get("skip_drop"))
    if rule.method == OWN or not is_dart:
        return rule, None
    for rate in dart.possible_rates(model, evidence.params):
        words, history = _follow(replace(rule, dart_words=()), rate, evidence)
        if dart.ends_in_weights(history, model):
            return replace(rule, dart_words=words), history
    return replace(rule, dart_words=words), None


def _follow(rule: Rule, rate: float, evidence: DrawEvidence) -> tuple[tuple[int, ...], DropHistory]:
    model, settings = evidence.model, evidence.library_params
    sampler = sampler_for(rule, model, evidence.data)
    assert isinstance(sampler, XGBoostSampler)
    words, drops, weights = [], [], np.empty(0, np.float32)
    for iteration in range(model.n_rounds):
        sampler.begin_round()
        trees, before = trees_of(model, iteration), sampler.main.n_taken
        draws = iteration > 0 or rule.release < "3.3"
        drops.append(Drop(dart.draw(sampler.main, weights, settings) if draws else (), weights))
        words.append(sampler.main.n_taken - before)
        weights = dart.normalized(drops[-1], len(trees), rate, settings)
        for _ in sampler.draws(trees):
            pass
    return tuple(words), DropHistory(drops, weights)
