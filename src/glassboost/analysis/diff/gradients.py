"""Stage `gradient`: each row's gradient and hessian, told from their digests."""

from glassboost.analysis.diff import cells
from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.parameters import GRADIENTS, Changes, draws_pairs
from glassboost.analysis.diff.sides import Row, Side, are_in_same_order
from glassboost.analysis.diff.wording import in_each
from glassboost.foundation.errors import counted

_QUANTITIES = ("gradient", "hessian")
# Mean magnitudes that are this near differ by no more than float32's rounding.
_ROUNDING = 1e-6


def compare_gradients(a: Side, b: Side, iteration: int) -> Divergence | None:
    x, y = _digests(a, iteration), _digests(b, iteration)
    changed = [name for name in _QUANTITIES if name in x and name in y and x[name] != y[name]]
    if not changed:
        return None
    changes, params = Changes(a, b, iteration), [a.params(iteration), b.params(iteration)]
    suspects = list(GRADIENTS)
    if any(map(draws_pairs, params)):
        suspects.append("seed")
    if all(
        each["objective"] == "count:poisson" and each.get("formulas") != "3.5" for each in params
    ):
        suspects.append("max_delta_step")
    blamed = changes.among(suspects)
    if not blamed and params[0]["objective"] == "survival:cox" and not are_in_same_order(a, b):
        cause = "The rows are the same, but those with tied times are in another order, which "
        return Divergence("input", cause=cause + "survival:cox takes as the order of events.")

    same_margins = x.get("prediction") == y.get("prediction")
    parts = [
        *(
            _describe(q, _summary(a, iteration, q), _summary(b, iteration, q), a.is_redacted)
            for q in changed
        ),
        cells.changed_rows(a, b, changed[0], iteration),
        changes.in_b(blamed) or _without_parameters(a, b, same_margins),
    ]
    return Divergence("gradient", iteration, cause=" ".join(filter(None, parts)), parameters=blamed)


def _digests(side: Side, iteration: int) -> dict[str, int]:
    rows = side.in_round("summaries", iteration)
    return dict(zip(rows["quantity"].to_pylist(), rows["digest"].to_pylist(), strict=True))


def _summary(side: Side, iteration: int, quantity: str) -> Row:
    rows = side.in_round("summaries", iteration).to_pylist()
    return next(row for row in rows if row["quantity"] == quantity)


def _describe(quantity: str, x: Row, y: Row, is_rounded: bool) -> str:
    for name, row in (("A", x), ("B", y)):
        if row["n_non_finite"]:
            return f"{name} has {counted(row['n_non_finite'], quantity)} that are NaN or infinite."
    size_a, size_b = x["mean_abs"], y["mean_abs"]
    if abs(size_a - size_b) > _ROUNDING * size_a:
        ratio = f" ({size_b / size_a:.4g} times A's)" if size_a else ""
        return f"The {quantity}s differ: their mean magnitude is {in_each(size_a, size_b)}{ratio}."
    if is_rounded:
        return f"The {quantity}s differ, by less than the rounding of a private trace's means."
    if x["n_negative"] != y["n_negative"]:
        return (
            f"The {quantity}s have the same size but other signs: {x['n_negative']:,} are "
            f"negative in A and {y['n_negative']:,} in B."
        )
    return (
        f"The {quantity}s differ, but their mean magnitudes agree to six digits: "
        "they are rounded otherwise, or given to other rows."
    )


def _without_parameters(a: Side, b: Side, same_margins: bool) -> str:
    if not same_margins:
        return "The margins that the round starts from differ, though no recorded tree does."
    if a.is_custom:
        return "The margins are equal, so the two custom objectives compute different things."
    return f"The margins and the objective are equal. {unexplained(a, b)}"


def unexplained(a: Side, b: Side) -> str:
    """Say what is left when no parameter accounts for a difference."""
    x, y = (side.trace.manifest.get("library_version") for side in (a, b))
    if x != y:
        return f"A was trained by glassboost {x}, and B by {y}."
    return "No recorded parameter accounts for it."
