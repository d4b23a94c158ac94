"""`glassboost replay`: a model and its data go in, and a trace comes out."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from glassboost.cli import options
from glassboost.cli.messages import show
from glassboost.foundation.errors import GlassboostError

if TYPE_CHECKING:
    from glassboost.data.files.parsed_file import ParsedFile
    from glassboost.model.ensemble import Model


def replay(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A model file of XGBoost, LightGBM or CatBoost.")
    ],
    data: Annotated[
        str, Argument(metavar="DATA", help="The rows that trained it, in any format of train.")
    ],
    out: Annotated[Path, Option(metavar="RUN", help="A new folder for the trace.")],
    label: options.Labels = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="What save_config() gave after training.")
    ] = None,
    param: options.Parameters = None,
    objective: Annotated[
        str | None, Option(metavar="O", help="Only a dump needs it. A model names its own.")
    ] = None,
    valid: Annotated[
        str | None, Option(metavar="FILE", help="A file to score after each round.")
    ] = None,
    weight: options.Weight = None,
    qid: options.Qid = None,
    base_margin: options.BaseMargin = None,
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    skip_unlabelled: options.SkipUnlabelled = False,
    missing: options.Missing = None,
    sheet: options.Sheet = None,
    valid_sheet: options.ValidSheet = None,
    doubtful_rows: options.DoubtfulRows = None,
    encoding: options.Encoding = "utf-8",
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    level: options.TraceLevel = options.Level.SUMMARY,
    overwrite: options.Overwrite = False,
) -> None:
    """Grow a finished model again on its data, check it, and record what happens inside."""
    from glassboost.cli.runs import recording
    from glassboost.data.files.layout import ATTRIBUTE
    from glassboost.data.files.model_order import in_model_order
    from glassboost.data.files.reading import Roles, read_table_like, read_training_table
    from glassboost.replaying.inputs.models import open_model
    from glassboost.replaying.run import replay_into
    from glassboost.replaying.summary import summary_of
    from glassboost.trace.destination import check_destination

    pairs = [*options.parameter_pairs(param), *([("objective", objective)] if objective else [])]
    check_destination(out, overwrite)
    if not model.exists():
        raise GlassboostError(f"No such model file: {model}")
    opened = open_model(model, pairs, config)
    roles = Roles(label or (), weight, qid, base_margin, drop or (), categorical or ())
    how = options.file_options(
        encoding, sheet, doubtful_rows, decimal, dates, missing, skip_unlabelled
    )
    table = read_training_table(data, roles, how)
    loaded = opened.read(table.layout.schema)
    table = _with_coded_label(in_model_order(table, loaded.schema, data, how), loaded)
    loaded.attributes[ATTRIBUTE] = table.layout.to_attribute()
    tables = {"train": table}
    if valid is not None:
        how = replace(how, sheet=valid_sheet or sheet)
        tables["valid"] = read_table_like(valid, table.layout, how, table.spelling, labelled=True)
    is_interval = loaded.objective["name"] == "survival:aft"
    evals = [((t.with_label_bounds() if is_interval else t).matrix(), n) for n, t in tables.items()]
    with recording(out, level.value, overwrite, table.spelling) as recorder:
        trace = replay_into(recorder, opened.adapter, loaded, opened.given, evals[0][0], evals)
    show(f"{summary_of(trace)}\nTrace: {out}")


def _with_coded_label(table: "ParsedFile", model: "Model") -> "ParsedFile":
    """Labels such as -1 and 1, or 3, 5 and 8, are classes, as they are to `train`."""
    from glassboost.cli.task import settle_task

    if "objective" in model.lacks:
        return table
    label = table.targets["label"]
    are_codes = label.min() >= 0 and label.max() < model.num_class
    settings = {"objective": model.objective["name"], "num_class": model.num_class * are_codes}
    return settle_task(table, settings)[0]
