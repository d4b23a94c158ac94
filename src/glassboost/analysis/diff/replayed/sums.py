"""Stages `gradient` and `sampling` of rows and trees: the same rows, and other sums over them."""

from dataclasses import dataclass

import numpy as np

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.parameters import GRADIENTS, REGULARISERS, Changes
from glassboost.analysis.diff.replayed.witness import ROUNDING, Witness
from glassboost.analysis.diff.trees import Node, Pair, Walk
from glassboost.analysis.diff.wording import in_each

# Samples of one set of hessians are within this many standard deviations of each other.
_FAR_APART = 6
_REFITTING = ("reg:absoluteerror", "reg:quantileerror")


@dataclass(frozen=True)
class _Mismatch:
    tree: int
    walk: Walk
    text: str
    covers_agree: bool


def compare_sums(a: Witness, b: Witness, iteration: int, walks: list[Walk]) -> Divergence | None:
    if a.is_confirmed(iteration) and b.is_confirmed(iteration):
        # A change in a few rows' gradients leaves most nodes confirmed, but shows in their steps.
        steps = (_other_step(a, b, iteration, found) for found in walks if _has_plain_steps(a, b))
        text = _recomputed_difference(a, b, iteration) or next(filter(None, steps), "")
        return _explain(a, b, iteration, _Mismatch(0, walks[0], text, True)) if text else None
    for tree, found in enumerate(walks):
        covers = _other_cover(a, b, found)
        if (
            text := covers
            or _other_step(a, b, iteration, found)
            or _lone_misfit(a, b, iteration, found)
        ):
            return _explain(a, b, iteration, _Mismatch(tree, found, text, not covers))
    return None


def _recomputed_difference(a: Witness, b: Witness, iteration: int) -> str:
    titles = {"mean_abs": "mean magnitude", "mean": "mean"}
    if Changes(a, b, iteration).among(GRADIENTS):  # At the intercept, two formulas' means may meet.
        titles |= {"min": "least value", "max": "greatest value"}
    elif not any(side.drops_trees or side.is_custom for side in (a, b)):
        return ""  # Then both are one formula at one margin.
    for quantity in ("gradient", "hessian"):
        x, y = a.summary(iteration, quantity), b.summary(iteration, quantity)
        for name, title in titles.items():
            noise = ROUNDING * np.maximum(x["mean_abs"], abs(x[name])) + a.margin_noise(iteration)
            if (np.abs(x[name] - y[name]) > noise).any():
                return f"The {quantity}s' {title} is {in_each(x[name], y[name])}."
    return ""


def _other_cover(a: Witness, b: Witness, found: Walk) -> str:
    if "cover" in a.lacks | b.lacks:
        return ""
    least = 1e-6 * abs(found.visited[0][0]["cover"])
    for x, y in found.visited:
        if abs(x["cover"] - y["cover"]) > ROUNDING * abs(x["cover"]) + least:
            return f"{_place(x)} has a stored hessian sum of {in_each(x['cover'], y['cover'])}."
    return ""


def _other_step(a: Witness, b: Witness, iteration: int, found: Walk) -> str:
    """Equal hessians and regularisers leave only the gradients to move a node's Newton step."""
    pairs = [(x, y) for x, y in found.visited if not (x.is_leaf or y.is_leaf)]
    if not pairs or Changes(a, b, iteration).among(REGULARISERS):
        return ""
    x, y = pairs[0]
    if np.ndim(x["weight"]):  # Releases store a vector tree's steps in other ways.
        return _other_gain(a, b, found, pairs)
    if "base_weight" not in a.lacks | b.lacks:
        steps = [(one["stored_weight"][0], other["stored_weight"][0]) for one, other in pairs]
    elif (x, y) in found.partings and _leaves_add_up(a) and _leaves_add_up(b):
        steps = [(_step_of(x, a), _step_of(y, b))]
    else:
        return _other_gain(a, b, found, pairs)
    largest = max(np.abs(x.tree.column("weight")).max(), np.abs(steps).max())
    noise = ROUNDING * largest + a.margin_noise(iteration)
    for (node, _), (one, other) in zip(pairs, steps, strict=True):
        if abs(one - other) > noise:
            return f"{_place(node)} has a Newton step of {in_each(one, other)}."
    return ""


def _is_bent(side: Witness) -> bool:
    """Whether a step is other than -G / (H + lambda), by rules that releases have changed."""
    params = side.params()
    return any(params[name] for name in ("reg_alpha", "max_delta_step", "monotone_constraints"))


def _has_plain_steps(*sides: Witness) -> bool:
    return not any(
        _is_bent(side) or "base_weight" in side.lacks or side.trace.model.trees[0].n_outputs > 1
        for side in sides
    )


def _leaves_add_up(side: Witness) -> bool:
    is_known = "cover" not in side.lacks and side.trace.provenance("eta") != "unknown"
    return is_known and not _is_bent(side) and side.params()["objective"] not in _REFITTING


def _other_gain(a: Witness, b: Witness, found: Walk, pairs: list[Pair]) -> str:
    for x, y in pairs if "gain" not in a.lacks | b.lacks else ():
        if (x, y) not in found.partings and not gains_agree(x, y):
            return f"{_place(x)} is split alike, for a gain of {in_each(x['gain'], y['gain'])}."
    return ""


def _step_of(root: Node, side: Witness) -> float:
    """A dump has no inner steps, but its leaves add up to the root's."""
    params, column = side.params(), root.tree.column
    pull = np.array(column("leaf_value")) @ (np.array(column("cover")) + params["reg_lambda"])
    eta = params["eta"] / params["num_parallel_tree"]
    return float(pull / eta / (root["cover"] + params["reg_lambda"]))


def gains_agree(x: Node, y: Node) -> bool:
    """A gain is a difference of scores, so it is only as precise as they are."""
    scores = sum(np.sum(np.square(c["weight"]) * np.abs(c["hess"])) for c in x.children)
    return bool(abs(x["gain"] - y["gain"]) <= ROUNDING * abs(x["gain"]) + 2e-6 * scores)


def _lone_misfit(a: Witness, b: Witness, iteration: int, found: Walk) -> str:
    """Roots may agree, as ranking's gradients always add up to 0, while what is below does not."""
    x, y = found.visited[0]
    confirmed = [side for side in (a, b) if side.is_confirmed(iteration)]
    if len(confirmed) != 1 or (x, y) not in found.partings or x.is_leaf or y.is_leaf:
        return ""
    # Some releases counted rows on one side of a categorical split, and sent them to the other.
    if x["categories"] or y["categories"] or gains_agree(x, y):
        return ""
    other = b if confirmed[0] is a else a
    if other.drops_trees and iteration:
        return ""
    return f"The roots agree, but below them {other.name} stores sums that its rows do not give."


def _explain(a: Witness, b: Witness, iteration: int, found: _Mismatch) -> Divergence:
    changes = Changes(a, b, iteration)
    stage, blamed = "gradient", changes.among(GRADIENTS)
    shares = [side.params(iteration)["subsample"] for side in (a, b)]
    if iteration and (a.drops_trees or b.drops_trees):
        stage, blamed, why = "sampling", changes.among(["seed"]), _of_drops(a, b, iteration)
    elif blamed:
        why = changes.in_b(blamed)
    elif min(shares) == 1:
        why = _of_gradients(a, b, iteration)
    elif found.covers_agree and len(found.walk.visited) > 1:
        why = "The covers agree, so the sampled rows are the same, and their gradients are not."
    elif _are_far_apart(a, b, found.walk.visited[0], shares):
        why = "That is more than drawing other rows could do, so the hessians themselves differ."
    else:
        stage, blamed = "sampling", changes.among(("subsample", "sampling_method", "seed"))
        why = (
            f"The trees were fitted to other rows: {_of_shares(a, b, shares)}. "
            f"{changes.in_b(changes.among(('sampling_method', 'seed')))} A file does not hold its "
            "sample, so a small change of the gradients would look the same, but is less likely."
        ).replace("  ", " ")
    tree = found.tree if stage == "sampling" and not (a.drops_trees or b.drops_trees) else None
    return Divergence(stage, iteration, tree, cause=f"{found.text} {why}", parameters=blamed)


def _of_shares(a: Witness, b: Witness, shares: list[float]) -> str:
    is_estimate = any("subsample" in side.notes.get("inferred", ()) for side in (a, b))
    if not is_estimate:
        both = f"{shares[0]:g} in both, but the draws differ"
        return f"subsample is {both if shares[0] == shares[1] else in_each(*shares)}"
    return (
        f"their covers hold about {shares[0]:.0%} of the data in A and {shares[1]:.0%} in B, by "
        "subsample or because only a part of it was used"
    )


def _are_far_apart(a: Witness, b: Witness, roots: Pair, shares: list[float]) -> bool:
    if any(side.params()["sampling_method"] != "uniform" for side in (a, b)):
        return False
    x, y = (root["cover"] / share for root, share in zip(roots, shares, strict=True))
    variance = sum((1 - share) / share for share in shares) / a.dataset["n_rows"]
    return bool(abs(x - y) > _FAR_APART * np.sqrt(variance) * max(x, y))


def _of_drops(a: Witness, b: Witness, iteration: int) -> str:
    known = [side.dropped(iteration) for side in (a, b)]
    if None not in known and known[0] != known[1]:
        x, y = (", ".join(map(str, trees or ())) or "none" for trees in known)
        return f"Dart dropped other trees before this round: {x} in A, and {y} in B."
    if None not in known:
        return "Dart dropped the same trees, but had weighted the others differently."
    return (
        "All earlier trees are equal, so dart dropped others of them before this round. The drops "
        "could not be rebuilt, so it may instead have weighted them otherwise."
    )


def _of_gradients(a: Witness, b: Witness, iteration: int) -> str:
    objective = a.params(iteration)["objective"]
    if a.is_confirmed(iteration) and b.is_confirmed(iteration):
        return f"Most nodes of both follow from {objective}, so only a few rows' gradients differ."
    for known, other in ((a, b), (b, a)):
        if known.is_confirmed(iteration):
            return (
                f"{known.name}'s numbers follow from this data under {objective} as glassboost "
                f"computes it, and {other.name}'s do not: {other.name} had other gradients, or "
                "else was not trained on this data."
            )
    return (
        f"Neither follows from this data under {objective} as glassboost computes it. Other "
        "gradients are likeliest, but sampling that was not declared would look the same."
    )


def _place(node: Node) -> str:
    return f"Node {node.id} ({', '.join(node.path)})" if node.id else "The root"
