"""What training and model files must know of XGBoost's releases.

The rest of its history matters only to a replay, and is in `replaying/sources/xgboost`.
"""

from collections.abc import Iterable

Version = tuple[int, ...]

# glassboost trains as this release does, and a file that names no release is read as its.
BASELINE: Version = (3, 2, 0)
NEWEST_KNOWN: Version = (3, 5)
# A dump names no release. This is the last one that had no other JSON format.
DUMP: Version = (0, 90, 0)

# The values of the parameter `formulas`: the baseline's, and by objective the later release that
# changed its gradients or hessians.
BASELINE_FORMULAS = "3.2"
REVISED_FORMULAS = {
    **dict.fromkeys(("reg:absoluteerror", "reg:quantileerror"), "3.4"),
    **dict.fromkeys(("reg:pseudohubererror", "multi:softprob", "multi:softmax"), "3.5"),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), "3.5"),
}
# The default `max_delta_step` of "count:poisson" with the baseline's formulas.
POISSON_STEP = 0.7


def release_of(formulas: str) -> Version:
    return tuple(map(int, formulas.split(".")))


def formulas_in(release: Iterable[int], objective: str) -> str:
    """Return the `formulas` with which `release` trains `objective`."""
    revised = REVISED_FORMULAS.get(objective, BASELINE_FORMULAS)
    return revised if tuple(release) >= release_of(revised) else BASELINE_FORMULAS


def stores_logitraw_intercept_as_probability(release: Version | None) -> bool:
    """Later releases store the `base_score` of "binary:logitraw" as a margin."""
    return (release or BASELINE) < (1, 3, 1)


def truncates_category_names(release: Version | None) -> bool:
    """Non-ASCII names from pandas are measured in characters but stored in bytes."""
    return (3, 1) <= (release or BASELINE) < (3, 4)
