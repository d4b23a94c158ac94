"""The parameters to replay with: those claimed, unless the model's first rounds show better."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from glassboost.data.cuts import Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.errors import GlassboostError, GlassboostWarning, warn
from glassboost.foundation.params import (
    ALWAYS_ONE_HOT,
    POISSON_STEP,
    REVISIONS,
    Params,
    Settings,
    formulas_in,
    release_of,
    resolve,
)
from glassboost.foundation.threads import thread_count
from glassboost.model import versions
from glassboost.model.ensemble import Model
from glassboost.objectives import make_objective
from glassboost.replaying import dart, fits
from glassboost.replaying.checks import Measures, gradients_agree
from glassboost.replaying.claims import Claims
from glassboost.replaying.session import Session, trees_of
from glassboost.replaying.source import depth_of
from glassboost.replaying.thresholds import lie_between_values, stand_in_cuts
from glassboost.training.configuration import settings_of_model

# A rehearsal ends once it has this many nodes or rounds.
_ENOUGH_NODES, _ENOUGH_ROUNDS = 60, 6
_ROUNDS_OF_DROPS = 10
_MOST_CODES = 2**16
_TELLING_CATEGORIES = 5
_SYNONYMS = {"reg:linear", "reg:squarederror"}


@dataclass(eq=False)
class Account:
    """One account of how a model was trained.

    inferred : the parameters that were read off the model, which prevail over `claims`
    drops : what dart did in each round, if that could be rebuilt
    later : the parameters that change in the course of training, by the round in which they do
    """

    model: Model
    cuts: Cuts
    claims: Claims
    inferred: dict[str, Any] = field(default_factory=dict)
    drops: list[dart.Drop] | None = None
    later: dict[int, Settings] = field(default_factory=dict)

    @property
    def params(self) -> Params:
        inferred = {name: value for name, value in self.inferred.items() if name != "tree_method"}
        return params_of(self.model, self.claims.settings | inferred)

    @property
    def foreign(self) -> dict[str, Any]:
        return self.claims.foreign | {k: v for k, v in self.inferred.items() if k == "tree_method"}

    @property
    def drops_trees(self) -> bool:
        """Whether this is dart. From 3.3 on, `rate_drop` alone makes it so."""
        is_asked = self.foreign.get("rate_drop") or self.foreign.get("one_drop")
        if "weight" in self.model.lacks:
            return bool(is_asked and self.foreign.get("booster") == "dart")
        return any(tree.weight != 1 for tree in self.model.trees)

    def with_inferred(self, settings: Settings) -> "Account":
        return replace(self, inferred=self.inferred | settings)


def params_of(model: Model, settings: Settings) -> Params:
    """What the file holds prevails. Unbiased ranking is replayed as plain, and so unverified."""
    held: Settings = settings_of_model(model) | {"lambdarank_unbiased": False}
    # A file names the release that saved it, which need not be the one that trained it.
    held["formulas"] = settings.get("formulas", model.formulas)
    if formulas_in(release_of(held["formulas"]), held["objective"]) != model.formulas:
        held.pop("max_delta_step", None)  # Poisson's, which goes with the formulas.
    if held.get("multi_strategy") == "multi_output_tree":  # The grower bounds only scalars.
        held["monotone_constraints"] = ()
    return resolve(settings | held, model.schema)


def settle(model: Model, data: DMatrix, claims: Claims) -> Account:
    """Return the first account that the model's numbers bear out, or else the claimed one."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GlassboostWarning)  # The replay itself will say it all.
        account, found = _fitted(_claimed(model, data, claims), data)
        if not gradients_agree(found.checks):
            account = _by_other_formulas(account, data) or _explain_misfit(account, found, data)
        else:
            account = _without_sampling(account, found)
        if account.drops_trees:
            account = _with_drops(account, data)
    _warn_of_contradictions(account)
    return account


def _warn_of_contradictions(account: Account) -> None:
    given, stated = account.claims.settings, params_of(account.model, {})
    held = {} if "objective" in account.model.lacks else {"objective": stated.objective}
    for name, value in (held | account.inferred).items():
        if name not in given or {value, given[name]} <= _SYNONYMS or value == given[name]:
            continue
        if isinstance(value, str) or not np.allclose(given[name], value, 1e-3, 0):
            warn(
                "parameter-contradicted",
                f"`{name}` is given as {given[name]}, but the model itself says {value}, so the "
                "replay uses that.",
            )


def _without_sampling(account: Account, found: Measures) -> Account:
    """Covers that hold every row, of so many that no draw would, refute a claimed `subsample`."""
    share, n_rows = account.params.subsample, int(found.n_rows[found.is_leaf].sum())
    is_refuted = share < 1 and share**n_rows < 1e-9 and "cover" not in account.model.lacks
    return account.with_inferred({"subsample": 1.0}) if is_refuted else account


def _claimed(model: Model, data: DMatrix, claims: Claims) -> Account:
    """Take the claims as they are, but for limits that the trees exceed."""
    params, trees = params_of(model, claims.settings), model.trees
    n_threads = thread_count(params.nthread)
    own = data.cuts(data.max_bin or claims.settings.get("max_bin"), n_threads, model.schema)
    inferred: dict[str, Any] = {}
    depth = max(depth_of(trees), 1)
    if "max_depth" not in claims.settings or 0 < params.max_depth < depth:
        is_unlimited = params.grow_policy == "lossguide" and depth > Params.max_depth
        inferred["max_depth"] = 0 if is_unlimited else depth
    if "cover" not in model.lacks and "min_child_weight" not in claims.settings:
        below_roots = [tree.cover[1:] for tree in trees]
        if np.concatenate(below_roots).min(initial=np.inf) < 0.999 * params.min_child_weight:
            inferred["min_child_weight"] = 0.0
    if "max_cat_to_onehot" not in claims.settings and _takes_single_categories(model):
        inferred["max_cat_to_onehot"] = ALWAYS_ONE_HOT
    if "tree_method" not in claims.foreign and lie_between_values(trees, own, data):
        inferred["tree_method"] = "exact"
    return Account(model, stand_in_cuts(own, trees, data), claims, inferred)


def _takes_single_categories(model: Model) -> bool:
    """Whether no split takes several categories, although so many could have, or by default."""
    splits = [(t.feature[n], codes) for t in model.trees for n, codes in t.categories.items()]
    if any(len(codes) > 1 for _, codes in splits):
        return False
    if versions.applies("one_hot_by_default", model.writer_version):
        return bool(model.schema.is_categorical.any())
    seen = Counter(feature for feature, _ in {(feature, *codes) for feature, codes in splits})
    return max(seen.values(), default=0) >= _TELLING_CATEGORIES


def _rehearse(account: Account, data: DMatrix, most_rounds: int) -> Measures:
    """Replay the first rounds. Dart may drop a tree from the second on."""
    session, parts = Session(account.model, data, account.params, account.cuts), list[Measures]()
    n_rounds = 1 if account.drops_trees else min(account.model.n_rounds, most_rounds)
    while len(parts) < n_rounds and sum(len(part.left) for part in parts) < _ENOUGH_NODES:
        parts.append(session.follow(trees_of(account.model, len(parts))))
    return Measures.join(parts)


def _fitted(
    account: Account, data: DMatrix, n_rounds: int = _ENOUGH_ROUNDS
) -> tuple[Account, Measures]:
    """If covers agree but leaves or gains do not, look for the parameters at which they do."""
    found = _rehearse(account, data, n_rounds)
    if found.agrees("leaf", "gain") or not found.agrees("cover"):
        return account, found
    for fit in (fits.from_leaves, fits.from_inner_weights):
        if changes := _changes(fit(found, account.params), account.params):
            other = account.with_inferred(changes)
            retried = _rehearse(other, data, n_rounds)
            if retried.agrees("leaf") or (retried.agrees("gain") and not found.agrees("gain")):
                return other, retried
    return account, found


def _by_other_formulas(account: Account, data: DMatrix) -> Account | None:
    """A model may have been saved, or trained further, by a later release than began it."""
    stated = account.params
    if stated.objective not in REVISIONS or stated.subsample < 1:
        return None
    is_later = stated.formulas != Params.formulas
    changes: Settings = {"formulas": Params.formulas if is_later else REVISIONS[stated.objective]}
    if stated.objective == "count:poisson" and stated.max_delta_step in (0, POISSON_STEP):
        changes["max_delta_step"] = POISSON_STEP * is_later
    other, found = _fitted(account.with_inferred(changes), data, n_rounds=1)
    if not gradients_agree(found.checks):
        return None
    other = _fitted(other, data)[0]
    if is_later and not other.drops_trees:
        later = {name: getattr(stated, name) for name in changes}
        other.later = _first_round_of(later, other, data)
    return other


def _first_round_of(changes: Settings, account: Account, data: DMatrix) -> dict[int, Settings]:
    """Return `changes` under the first round that contradicts `account`, if they explain it."""
    model, params = account.model, account.params
    session = Session(model, data, params, account.cuts)
    for at in range(model.n_rounds):
        if not gradients_agree(session.follow(trees_of(model, at)).checks):
            again = Session(model, data, replace(params, **changes), account.cuts, at)
            is_explained = gradients_agree(again.follow(trees_of(model, at)).checks)
            return {at: changes} if is_explained else {}
    return {}


def _explain_misfit(account: Account, found: Measures, data: DMatrix) -> Account:
    share = None if found.agrees("cover") else fits.sampled_share(found)
    # Logistic hessians start at a quarter, which looks like a sample of squared error's.
    if account.params.subsample == 1 and (share is None or "objective" in account.model.lacks):
        for model in _other_readings(account.model, data, account.claims):
            try:
                other, retried = _fitted(_claimed(model, data, account.claims), data)
            except GlassboostError:  # This reading does not even suit the data.
                continue
            if retried.agrees("cover", "gain", "leaf"):
                return other.with_inferred(_differences(model, account.model))
    if share is not None and "subsample" not in account.claims.settings:
        account = account.with_inferred({"subsample": fits.likeliest_share(share, found)})
    if not {"base_weight", "cover"} & account.model.lacks:
        fitted = fits.from_the_file_alone(found, account.params)
        news = (
            _changes(fitted, account.params).keys() | fitted.keys() - account.claims.settings.keys()
        )
        account = account.with_inferred({name: fitted[name] for name in sorted(news)})
    return account


def _with_drops(account: Account, data: DMatrix) -> Account:
    """Two histories can end in the same weights, and a dump has none, so the gradients decide."""
    model, params = account.model, account.params
    for drops, weights in dart.histories(model, params, account.foreign):
        if "weight" not in model.lacks and not _explains(account, data, drops[:1]):
            return replace(account, drops=drops)  # No gradient can speak, as with sampled rows.
        if _explains(account, data, drops[:_ROUNDS_OF_DROPS]):
            trees = [
                replace(t, weight=w) for t, w in zip(model.trees, weights.tolist(), strict=True)
            ]
            if "weight" in model.lacks:
                model = replace(model, trees=trees, lacks=model.lacks - {"weight"})
            return replace(account, model=model, drops=drops)
    return account


def _explains(account: Account, data: DMatrix, drops: list[dart.Drop]) -> bool:
    session = Session(account.model, data, account.params, account.cuts)
    return all(
        gradients_agree(session.follow(trees_of(account.model, at), drop).checks)
        for at, drop in enumerate(drops)
    )


def _other_readings(model: Model, data: DMatrix, claims: Claims) -> Iterator[Model]:
    """Yield the model with each other meaning that its file leaves open."""
    schema = model.schema
    as_codes = {
        column: tuple(range(int(names[-1]) + 1))
        for column, names in schema.categories.items()
        if names and isinstance(names[0], int) and names[0] >= 0
        if len(names) <= int(names[-1]) < _MOST_CODES
    }
    if as_codes:  # The data names its categories by number, and the numbers may be the codes.
        yield replace(model, schema=replace(schema, categories={**schema.categories, **as_codes}))
    if "objective" in model.lacks and "objective" not in claims.settings:
        yield replace(model, objective={"name": "binary:logistic"})
    # Releases have read one stored intercept as a margin, as a mean and as a probability.
    link, score = make_objective(params_of(model, {})).link_function, model.base_score
    with np.errstate(all="ignore"):
        margins = (score, np.log(score), np.log(score / (1 - score)), 0 * score)
        scores = [
            link.from_margin(m[None, :].copy(), 1)[0] for m in margins if np.isfinite(m).all()
        ]
    for other in scores:
        if other.shape == score.shape and not np.allclose(other, score):
            yield replace(model, base_score=other)


def _differences(model: Model, stated: Model) -> Settings:
    if model.objective != stated.objective:
        return {"objective": model.objective["name"]}
    if not np.array_equal(model.base_score, stated.base_score):
        return {"base_score": tuple(model.base_score.tolist())}
    return {}


def _changes(fitted: Settings, params: Params) -> Settings:
    """A fit gives 0 for any regulariser below its noise, which contradicts no tiny one."""
    return {
        name: value
        for name, value in fitted.items()
        if not np.isclose(value, getattr(params, name), 2e-5, 0)
        if value or not name.startswith("reg_") or getattr(params, name) > fits.REGULARISER_NOISE
    }
