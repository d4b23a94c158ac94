"""The options that several commands share, and their translation for the layers below."""

import enum
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from glassboost.foundation.errors import GlassboostError

if TYPE_CHECKING:
    from glassboost.data.files.reading import FileOptions


class Level(enum.StrEnum):
    SUMMARY = "summary"
    FULL = "full"
    PRIVATE = "private"


class DecimalMark(enum.StrEnum):
    POINT = "."
    COMMA = ","


class DateOrder(enum.StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"
    YEAR_FIRST = "year-first"


class RowChoice(enum.StrEnum):
    KEEP = "keep"
    SKIP = "skip"


def _column(name: str, text: str) -> Any:
    return Option(name, metavar="COL", help=text)


Labels = Annotated[
    list[str] | None,
    _column("--label", "The column to predict. Repeat it for several. LIBSVM files need none."),
]
Weight = Annotated[str | None, _column("--weight", "Each row's weight.")]
Qid = Annotated[str | None, _column("--qid", "Each row's query, for ranking.")]
BaseMargin = Annotated[
    str | None, _column("--base-margin", "Each row's offset, such as the log of its exposure.")
]
Drop = Annotated[list[str] | None, _column("--drop", "A column to leave out. Repeatable.")]
Categorical = Annotated[
    list[str] | None,
    _column("--categorical", "A column whose cells are names, even if numeric. Repeatable."),
]
SkipUnlabelled = Annotated[
    bool, Option("--skip-unlabelled", help="Leave out rows with no label, rather than stop.")
]

Encoding = Annotated[str, Option(metavar="NAME", help="The encoding of text files.")]
Decimal = Annotated[
    DecimalMark | None, Option(help="The decimal mark, where a file leaves it ambiguous.")
]
Dates = Annotated[
    DateOrder | None, Option(help="How to read a date such as 01/02/2024 or 24-01-31.")
]
Missing = Annotated[
    list[str] | None,
    Option(metavar="TEXT", help="One more way to write a missing value. Repeatable."),
]
Sheet = Annotated[
    str | None, Option(metavar="NAME", help="The sheet to read, in a workbook that has several.")
]
ValidSheet = Annotated[
    str | None, Option(metavar="NAME", help="The sheet of --valid, if not that of --sheet.")
]
DoubtfulRows = Annotated[
    RowChoice | None,
    Option(help="What to do with a row that may be data, or may be totals, units or a note."),
]

Parameters = Annotated[
    list[str] | None,
    Option("--param", metavar="K=V", help="A training parameter, by XGBoost's name. Repeatable."),
]
Config = Annotated[
    Path | None, Option(metavar="FILE", help="What XGBoost's save_config() gave after training.")
]
ObjectiveOfDump = Annotated[
    str | None, Option(metavar="O", help="Only a dump needs it. A model names its own.")
]
TraceLevel = Annotated[Level, Option("--level", help="How much the trace holds.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run that is in --out.")]


def file_options(
    encoding: str,
    sheet: str | None,
    doubtful_rows: RowChoice | None,
    decimal: DecimalMark | None = None,
    dates: DateOrder | None = None,
    missing: Sequence[str] | None = None,
    skip_unlabelled: bool = False,
    stream: bool = False,
) -> "FileOptions":
    from glassboost.data.files.column_types import Spelling
    from glassboost.data.files.reading import FileOptions

    given = {kind: way.value for kind, way in (("number", decimal), ("date", dates)) if way}
    choice: Any = doubtful_rows and doubtful_rows.value
    return FileOptions(
        encoding, Spelling(given), missing or (), skip_unlabelled, stream, sheet, choice
    )


def parameter_pairs(texts: Sequence[str] | None) -> list[tuple[str, str]]:
    pairs = []
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals or not name:
            raise GlassboostError(f"--param takes K=V, such as max_depth=4, not {text!r}.")
        pairs += [(name, each) for each in (value.split(",") if name == "eval_metric" else [value])]
    return pairs


def parse_parameters(texts: Sequence[str] | None, objective: str | None = None) -> dict[str, Any]:
    """Check each `K=V`, and return the values under their canonical names."""
    from glassboost.foundation import params

    pairs = parameter_pairs(texts)
    for name, _ in pairs:
        if name in _OPTIONS_INSTEAD:
            raise GlassboostError(f"Use {_OPTIONS_INSTEAD[name]} rather than --param {name}.")
    settings = params.parse(pairs)
    if objective:
        chosen = params.parse({"objective": objective})["objective"]
        if settings.setdefault("objective", chosen) != chosen:
            raise GlassboostError("--objective and --param objective=... disagree.")
    return settings


_OPTIONS_INSTEAD = {
    **dict.fromkeys(("n_estimators", "num_boost_round", "num_round"), "--rounds"),
    "early_stopping_rounds": "--early-stopping",
    "missing": "--missing",
}
