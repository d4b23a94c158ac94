"""Two trainers had the same sums at a node and treated it differently: cuts, columns or rules?

The one with the worse split passed the better one over. Either it lacked the column, or it lacked
the threshold, or it had both and a rule decided.
"""

from dataclasses import dataclass, replace

import numpy as np

from glassboost.analysis.diff.divergence import STAGES, Divergence
from glassboost.analysis.diff.parameters import COLUMN_SHARES, Changes
from glassboost.analysis.diff.replayed import candidates
from glassboost.analysis.diff.replayed.sums import gains_agree
from glassboost.analysis.diff.replayed.witness import Witness
from glassboost.analysis.diff.splits import explain_split
from glassboost.analysis.diff.trees import Node, Pair, Walk
from glassboost.analysis.diff.wording import apart, number

# A neighbouring cut of fine bins loses less than this share of a split's gain.
_LOST_TO_CUTS = 0.15
_NEARLY_AS_GOOD = 0.03
_OFTEN = 0.15


@dataclass(frozen=True)
class _Contest:
    """`taker` made the split that `passer` passed over."""

    taker: Witness
    passer: Witness
    taken: Node
    instead: Node

    @property
    def loss(self) -> float:
        if self.instead.is_leaf or self.taken["gain"] <= 0:
            return 1.0
        return float(1 - self.instead["gain"] / self.taken["gain"])

    def __str__(self) -> str:
        if self.instead.is_leaf:
            gain, rest = number(self.taken["gain"]), "leaves the node a leaf"
        else:
            gain, other = apart(self.taken["gain"], self.instead["gain"])
            rest = f"on {self.instead.condition()} (gain {other})"
        taken = f"{self.taker.name} splits on {self.taken.condition()} (gain {gain})"
        return f"{taken}, and {self.passer.name} {rest}."


@dataclass(frozen=True)
class _Finding:
    stage: str
    why: str
    is_certain: bool = True
    parameters: tuple[str, ...] = ()


def explain_partings(
    a: Witness, b: Witness, iteration: int, walks: list[Walk]
) -> Divergence | None:
    """Of a round's partings, one with a certain cause speaks first, and then the earliest stage."""
    found = [
        _explain(a, b, iteration, tree, pair)
        for tree, each in enumerate(walks)
        for pair in sorted(each.partings, key=lambda pair: pair != each.first_parting())[:8]
    ]
    if not found:
        return None
    return min(found, key=lambda each: (not each[1], STAGES.index(each[0].stage)))[0]


def _explain(
    a: Witness, b: Witness, iteration: int, tree: int, pair: Pair
) -> tuple[Divergence, bool]:
    x, y = pair
    by_parameters = explain_split(a, b, iteration, (tree, tree), pair)
    if by_parameters.parameters:
        return by_parameters, True
    a_takes = y.is_leaf or (not x.is_leaf and x["gain"] >= y["gain"])
    contest = _Contest(a, b, x, y) if a_takes else _Contest(b, a, y, x)
    finding = (
        _by_rule(contest, iteration)
        or _by_columns(contest, a, b, iteration)
        or _by_thresholds(contest, a, b)
    )
    found = replace(
        by_parameters,
        stage=finding.stage,
        feature=contest.taken.feature_name,
        cause=f"{contest} {finding.why}",
        parameters=finding.parameters,
        near_tie=by_parameters.near_tie and finding.stage == "split",
    )
    if finding.stage == "cuts":  # They are made before the first round.
        place = f"round {iteration}, tree {tree}, node {x.id} ({', '.join(x.path) or 'the root'})"
        cause = f"It first shows at {place}: {found.cause}"
        found = Divergence("cuts", feature=found.feature, cause=cause, parameters=found.parameters)
    return found, finding.is_certain


def _by_rule(contest: _Contest, iteration: int) -> _Finding | None:
    """Find what only a rule of the search can bring about."""
    taken, instead, passer = contest.taken, contest.instead, contest.passer
    params = contest.taker.params(iteration)
    if taken["gain"] < params["gamma"]:
        why = (
            f"That gain is below gamma ({number(params['gamma'])}): {contest.taker.name} keeps a "
            f"weak split for the sake of those below it, and {passer.name} does not."
        )
        return _Finding("split", why) if instead.is_leaf else None
    if instead.is_leaf:
        stop = instead["stop_reason"]
        if stop in ("max_depth", "max_leaves"):
            # Leaves may have been used up by another parting, which is then the one to explain.
            return _Finding("split", f"{passer.name} has reached its {stop}.", stop == "max_depth")
        return None
    if taken.rule[:2] == instead.rule[:2]:
        return _Finding("split", "The split is the same, but missing values go the other way.")
    if gains_agree(taken, instead):
        why = "The gains agree but for rounding, so this is a tie that each broke in its own way."
        return _Finding("split", why, is_certain=False)
    if taken["categories"] and taken["feature"] == instead["feature"]:
        sizes = [
            f"{len(node['categories'])} in {side.name}"
            for node, side in ((taken, contest.taker), (instead, passer))
        ]
        why = f"They search the categories differently: {' and '.join(sizes)} go right."
        return _Finding("split", why)
    if len(taken["categories"]) > 1 and "max_cat_to_onehot" in passer.notes.get("inferred", ()):
        why = f"No split of {passer.name} takes several categories: see max_cat_to_onehot."
        return _Finding("split", why)
    return None


def _by_columns(contest: _Contest, a: Witness, b: Witness, iteration: int) -> _Finding | None:
    passer, feature = contest.passer, contest.taken["feature"]
    if not candidates.draws_columns(passer) or candidates.had_column(
        passer, contest.instead, feature
    ):
        return None
    differ, name = candidates.draws_differ(a, b, iteration), contest.taken.feature_name
    if differ is False:
        return None
    changes = Changes(a, b, iteration)
    blamed = changes.among((*COLUMN_SHARES, "seed"))
    why = f"{passer.name} samples columns, and nothing shows that it drew {name} here."
    if differ:
        proof = changes.in_b(blamed) or "Together the trees use more columns than one draw holds."
        return _Finding("sampling", f"{why} {proof}", parameters=blamed)
    if passer.trace.provenance("colsample_bytree") == "unknown":
        if not candidates.draws_columns(contest.taker) and contest.instead.is_leaf:
            return None
        why = f"{passer.name} often passes over better splits, as if it sampled columns."
    if not _why_it_had(contest) and contest.loss < _NEARLY_AS_GOOD:
        return None
    rival = "a rule of the search" if _why_it_had(contest) else "other cuts"
    return _Finding("sampling", f"{why} Another draw is likelier than {rival}.", is_certain=False)


def _by_thresholds(contest: _Contest, a: Witness, b: Witness) -> _Finding:
    taker, passer = contest.taker, contest.passer
    if had := _why_it_had(contest):
        why = (
            f"{passer.name} could have made that split, as {had}. So it passed the split over by "
            "a rule: a limit, a constraint, or another score."
        )
        hint = _light_child(contest)
        if not hint and _may_lack_column(contest):
            name = contest.taken.feature_name
            why = (
                f"{passer.name} had that threshold, as {had}. A rule of the search (a limit, a "
                f"constraint, or another score) is likeliest, but if {passer.name} sampled "
                f"columns, it may not have drawn {name}. Its parameters would tell."
            )
        return _Finding("split", why + hint)
    lacks = passer.name + (
        " has no such cut." if passer.has_true_cuts else " never uses that threshold."
    )
    if proof := candidates.other_candidates(a, b) or candidates.clashing_cuts(a, b):
        return _Finding("cuts", f"{lacks} {proof.cause}", parameters=proof.parameters)
    if passer.has_true_cuts:
        return _Finding("cuts", lacks)
    is_other_grid = (
        "approx" in (a.method, b.method)
        or candidates.share_in_common(taker, passer) < 0.03
        or candidates.is_coarser(passer, taker)
    )
    if not is_other_grid and (hint := _light_child(contest)):
        return _Finding("split", f"{lacks} But a limit is likelier than other cuts.{hint}", False)
    if contest.loss < _LOST_TO_CUTS or (is_other_grid and not contest.instead.is_leaf):
        why = (
            f"{lacks} A file does not hold its cuts, so a rule of the search cannot be excluded, "
            "but other cuts are likelier."
        )
        return _Finding("cuts", why, is_certain=False)
    why = (
        f"{lacks} But a cut nearby would have gained almost as much, so a rule of the search is "
        "likelier than other cuts."
    )
    return _Finding("split", why + _light_child(contest), is_certain=False)


def _may_lack_column(contest: _Contest) -> bool:
    passer, instead = contest.passer, contest.instead
    is_untold = passer.trace.provenance("colsample_bynode") == "unknown"
    return is_untold and not candidates.had_column(passer, instead, contest.taken["feature"])


def _why_it_had(contest: _Contest) -> str:
    return candidates.why_it_had(contest.passer, contest.taker, contest.taken, contest.instead)


def _light_child(contest: _Contest) -> str:
    """Point to `min_child_weight` if the split has a child of a kind that the passer never has."""
    if "cover" in contest.passer.lacks | contest.taker.lacks:
        return ""
    covers = [
        np.concatenate([tree.cover for tree in side.trace.model.trees])
        for side in (contest.taker, contest.passer)
    ]
    lightest, least = min(child["cover"] for child in contest.taken.children), covers[1].min()
    if lightest >= least or (covers[0] < least).mean() < _OFTEN:
        return ""
    return (
        f" One child has a hessian sum of {number(lightest)}, and no node of {contest.passer.name} "
        f"has less than {number(least)}, which points to min_child_weight."
    )
