"""Stage `sampling`: a trainer kept some rows aside for early stopping.

It does so first, so the intercept, the cuts and all trees follow from which rows those are.
"""

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.parameters import Changes
from glassboost.analysis.diff.wording import paragraph
from glassboost.analysis.view import RunView
from glassboost.replaying.sources.vocabulary import HELD_OUT_ROWS


def compare_held_out_rows(a: RunView, b: RunView) -> Divergence | None:
    if a.is_redacted or not all(run.replay and run.is_confirmed(0) for run in (a, b)):
        return None
    if HELD_OUT_ROWS not in a.vocabulary.acts_like.values() or a.vocabulary is not b.vocabulary:
        return None
    x, y = (run.in_round("trees", 0).slice(0, 1).to_pylist()[0] for run in (a, b))
    if all(x[name] == y[name] for name in ("sample_digest", "n_sampled_rows")):
        return None
    changes = Changes(a, b)
    blamed = changes.among([HELD_OUT_ROWS, "seed"])
    cause = paragraph(
        f"Other rows are held out for early stopping: A trains on {x['n_sampled_rows']:,} of "
        f"{a.n_rows:,}, and B on {y['n_sampled_rows']:,}.",
        changes.in_b(blamed) or "The rows are in another order, or one `fit` was given its own.",
    )
    return Divergence("sampling", cause=cause, parameters=blamed, verified=("input",))
