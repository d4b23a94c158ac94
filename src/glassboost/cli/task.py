"""What to learn: the objective, inferred from the label where none is given."""

from typing import Any

import numpy as np

from glassboost.cli.messages import say
from glassboost.data.files.parsed_file import ParsedFile
from glassboost.data.files.source import listed
from glassboost.foundation.arrays import Array
from glassboost.foundation.errors import GlassboostError, counted
from glassboost.foundation.params import Params

# Whole numbers from 0 are taken for classes only up to here; counts soon go beyond it.
_MOST_NUMBERED_CLASSES = 20
_FEWEST_ROWS_A_CLASS = 3
# Values that are this many times rarer than the lower ones look like the tail of a count.
_THINNING = 3
# NDCG's gain is 2 ** relevance - 1, which XGBoost holds in 32 bits.
_HIGHEST_RELEVANCE = 31


def settle_task(
    table: ParsedFile, settings: dict[str, Any], repeats: Array | None = None
) -> tuple[ParsedFile, dict[str, Any]]:
    """Return the table with its label coded for the objective, and the completed parameters.

    repeats : how many rows of the data each of the table's stands for, if not one
    """
    objective = settings.get("objective")
    if objective is None:
        objective, reason = _infer(table, settings, repeats)
        say(f"Objective: {objective}, inferred because {reason}. --objective overrides this.")
    settings = settings | {"objective": objective}
    label = table.targets["label"]
    if not table.layout.classes and label.shape[1] == 1:
        table = _numbers_as_classes(table, np.unique(label), settings)
    if table.layout.classes:
        _check_classes(table, settings)
    if objective.startswith("multi:") and not settings.get("num_class"):
        settings["num_class"] = len(table.layout.classes) or max(2, int(label.max()) + 1)
    return table, settings


def _infer(table: ParsedFile, settings: dict[str, Any], repeats: Array | None) -> tuple[str, str]:
    label, classes = table.targets["label"], table.layout.classes
    values, n_rows = np.unique(label), len(label) if repeats is None else int(repeats.sum())
    subject = f"{table.layout.labels[0]!r}" if len(table.layout.labels) == 1 else "the label"
    if "qid" in table.targets:
        is_graded = _are_whole(values) and values[0] >= 0 and values[-1] <= _HIGHEST_RELEVANCE
        return "rank:ndcg" if is_graded else "rank:pairwise", "the rows have query ids"
    if "quantile_alpha" in settings:
        return "reg:quantileerror", "quantile_alpha is set"
    if "expectile_alpha" in settings:
        return "reg:expectileerror", "expectile_alpha is set"
    if len(classes) > 50 and len(classes) * _FEWEST_ROWS_A_CLASS > n_rows:
        raise GlassboostError(
            f"The label {subject} has {len(classes):,} different texts in {n_rows:,} rows, "
            f"such as {listed(classes[:3])}. If they are meant as classes, pass "
            "--objective multi:softprob."
        )
    if settings.get("num_class", 0) > 1:
        return "multi:softprob", "num_class is set"
    if classes:
        reason = f"{subject} has the classes {listed(classes, 5)}"
        return "binary:logistic" if len(classes) <= 2 else "multi:softprob", reason
    if set(values[:3]) <= {0, 1} or (label.shape[1] == 1 and set(values[:3]) == {-1, 1}):
        return "binary:logistic", f"{subject} holds only {' and '.join(f'{v:g}' for v in values)}"
    is_few = len(values) <= min(_MOST_NUMBERED_CLASSES, n_rows / _FEWEST_ROWS_A_CLASS)
    if label.shape[1] == 1 and is_few and np.array_equal(values, np.arange(len(values))):
        reason = f"{subject} holds only the whole numbers 0 to {len(values) - 1}"
        sizes = np.bincount(label[:, 0].astype(np.int64), repeats).astype(np.int64)
        if _thin_out(sizes):
            raise GlassboostError(
                f"The label may be counts or classes: {reason}, and they thin out, from "
                f"{counted(sizes.max(), 'row')} of {sizes.argmax()} to {sizes[-1]:,} of "
                f"{len(sizes) - 1}. Pass --objective count:poisson or reg:squarederror for counts, "
                "or --objective multi:softprob for classes."
            )
        return "multi:softprob", reason
    return "reg:squarederror", f"{subject} holds numbers from {values[0]:g} to {values[-1]:g}"


def _thin_out(sizes: Array) -> bool:
    """Whether the high values are rare, given the number of rows that hold 0, 1, 2 and so on."""
    half = len(sizes) // 2
    if _THINNING * sizes[-half:].sum() <= sizes[:half].sum():
        return True
    # Counts that peak in the middle. The last may exceed the rarest by chance.
    is_rarest = sizes[-1] - sizes.min() <= 2 * np.sqrt(sizes[-1] + sizes.min())
    return bool(is_rarest and _THINNING * sizes[-1] <= sizes.max())


def _numbers_as_classes(table: ParsedFile, values: Array, settings: dict[str, Any]) -> ParsedFile:
    """Labels such as -1 and 1, or 3, 5 and 8, name classes rather than count them from 0."""
    objective = settings["objective"]
    if objective.startswith("binary:") and set(values[:3]) == {-1, 1}:
        return table.with_classes((-1, 1))
    if objective.startswith("multi:") and not settings.get("num_class"):
        if not _are_whole(values):
            raise GlassboostError(
                f"{objective} needs classes, but the label holds "
                f"{values[values % 1 != 0][0]:g}, which is not a whole number."
            )
        if not np.array_equal(values, np.arange(len(values))):
            return table.with_classes(tuple(map(int, values)))
    return table


def _check_classes(table: ParsedFile, settings: dict[str, Any]) -> None:
    objective, classes = settings["objective"], table.layout.classes
    found = f"the label has {len(classes)}: {listed(classes, 5)}"
    if len(classes) < 2:
        raise GlassboostError(f"There is nothing to learn from only one class, and {found}.")
    if objective.startswith("multi:"):
        if (settings.get("num_class") or len(classes)) != len(classes):
            raise GlassboostError(f"num_class is {settings['num_class']}, but {found}.")
    elif not objective.startswith(("binary:", "reg:logistic")):
        from glassboost.objectives import make_objective

        make_objective(Params(objective=objective))  # A misspelt name is the likelier cause.
        raise GlassboostError(
            f"{objective} needs a label of numbers, but it holds names: {listed(classes, 5)}."
        )
    elif len(classes) > 2:
        raise GlassboostError(f"{objective} takes two classes, but {found}. Use multi:softprob.")


def _are_whole(values: Array) -> bool:
    return bool((values == np.round(values)).all())
