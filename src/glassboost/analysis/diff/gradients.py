"""Stage `gradient`: each row's gradient and hessian, compared by their digests."""

from glassboost.analysis.diff import cells
from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.parameters import GRADIENTS, Changes, draws_pairs
from glassboost.analysis.diff.rounds import RoundPair, has_replay
from glassboost.analysis.diff.wording import in_each, paragraph
from glassboost.analysis.view import RunView
from glassboost.foundation.errors import counted
from glassboost.foundation.params import Params

# Mean magnitudes that are this close differ by no more than float32's rounding.
_ROUNDING = 1e-6


def compare_gradients(rounds: RoundPair) -> Divergence | None:
    (a, b), iteration = rounds.runs, rounds.iteration
    if has_replay(a, b):
        return None
    x, y = _digests(a, iteration), _digests(b, iteration)
    changed = [
        name for name in ("gradient", "hessian") if name in x and name in y and x[name] != y[name]
    ]
    if not changed:
        return None
    blamed = rounds.changes.among(_suspects(rounds))
    if not blamed and a.objective == "survival:cox" and not cells.are_in_same_order(a, b):
        cause = "The rows are the same, but those with tied times are in another order, which "
        return Divergence("input", cause=cause + "survival:cox takes as the order of events.")
    same_margins = x.get("prediction") == y.get("prediction")
    cause = paragraph(
        *(_describe(rounds, quantity) for quantity in changed),
        cells.changed_rows(a, b, changed[0], iteration),
        rounds.changes.in_b(blamed) or _cause_without_parameters(rounds, same_margins),
    )
    return Divergence("gradient", iteration, cause=cause, parameters=blamed)


def compare_formulas(a: RunView, b: RunView) -> Divergence | None:
    """Gradients cannot be compared when the intercepts differ, but their formulas can."""
    changes = Changes(a, b)
    if "formulas" not in changes or "objective" in changes:
        return None
    return Divergence("gradient", cause=changes.in_b(["formulas"]), parameters=("formulas",))


def _digests(run: RunView, iteration: int) -> dict[str, int]:
    rows = run.in_round("summaries", iteration)
    return dict(zip(rows["quantity"].to_pylist(), rows["digest"].to_pylist(), strict=True))


def _suspects(rounds: RoundPair) -> list[str]:
    params, suspects = [run.params(rounds.iteration) for run in rounds.runs], list(GRADIENTS)
    if any(map(draws_pairs, params)):
        suspects.append("seed")
    # Poisson's hessian depends on max_delta_step, but only with the default formulas.
    if {(each["objective"], each["formulas"]) for each in params} == {
        ("count:poisson", Params.formulas)
    }:
        suspects.append("max_delta_step")
    return suspects


def _describe(rounds: RoundPair, quantity: str) -> str:
    x, y = (run.summary(quantity, rounds.iteration) for run in rounds.runs)
    for name, row in (("A", x), ("B", y)):
        if row["n_non_finite"]:
            return f"{name} has {counted(row['n_non_finite'], quantity)} that are NaN or infinite."
    size_a, size_b = x["mean_abs"], y["mean_abs"]
    if abs(size_a - size_b) > _ROUNDING * size_a:
        ratio = f" ({size_b / size_a:.4g} times A's)" if size_a else ""
        return f"The {quantity}s differ: their mean magnitude is {in_each(size_a, size_b)}{ratio}."
    if rounds.a.is_redacted:
        return f"The {quantity}s differ, by less than the rounding of a private trace's means."
    if x["n_negative"] != y["n_negative"]:
        return (
            f"The {quantity}s have the same size but different signs: {x['n_negative']:,} are "
            f"negative in A and {y['n_negative']:,} in B."
        )
    return (
        f"The {quantity}s differ, but their mean magnitudes agree to six digits: "
        "they are rounded differently, or belong to different rows."
    )


def _cause_without_parameters(rounds: RoundPair, same_margins: bool) -> str:
    if not same_margins:
        return "The margins that the round starts from differ, though no recorded tree does."
    if rounds.a.is_custom:
        return "The margins are equal, so the two custom objectives compute different things."
    return f"The margins and the objective are equal. {rounds.changes.explain(())}"
