"""`glassboost replay`: a model and its data go in, and a trace comes out."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from glassboost.cli import options
from glassboost.cli.messages import show


def replay(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A model file of XGBoost, LightGBM or CatBoost.")
    ],
    data: Annotated[
        str, Argument(metavar="DATA", help="The rows that trained it, in any format of train.")
    ],
    out: Annotated[Path, Option(metavar="RUN", help="A new folder for the trace.")],
    label: options.Labels = None,
    config: options.Config = None,
    param: options.Parameters = None,
    objective: options.ObjectiveOfDump = None,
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
    from glassboost.cli.model_tables import open_model_file, read_tables
    from glassboost.cli.runs import recording
    from glassboost.data.files.reading import Roles
    from glassboost.replaying.inputs.rows import read_rows
    from glassboost.replaying.run import replay_into
    from glassboost.replaying.summary import summary_of
    from glassboost.trace.destination import check_destination

    check_destination(out, overwrite)
    opened = open_model_file(model, param, objective, config)
    roles = Roles(label or (), weight, qid, base_margin, drop or (), categorical or ())
    how = options.file_options(
        encoding, sheet, doubtful_rows, decimal, dates, missing, skip_unlabelled
    )
    tables = read_tables(opened, data, roles, how, valid, valid_sheet)
    loaded, train = opened.read(), read_rows(opened, tables.train, is_training=True).matrix
    loaded.attributes |= tables.attributes
    evals = [(train, "train")] + ([] if tables.valid is None else [(tables.valid, "valid")])
    with recording(out, level.value, overwrite, tables.spelling) as recorder:
        trace = replay_into(recorder, opened.adapter, loaded, opened.given, train, evals)
    show(f"{summary_of(trace)}\nTrace: {out}")
