"""`glassboost train`: a file goes in, and a model and its trace come out."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from glassboost.cli import options
from glassboost.cli.messages import say
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.extras import install_command

if TYPE_CHECKING:
    from glassboost.data.dmatrix import DMatrix
    from glassboost.data.files.parsed_file import ParsedFile


def train(
    data: Annotated[
        str,
        Argument(metavar="DATA", help="CSV, TSV, .xlsx, Parquet or LIBSVM, plain or gzipped."),
    ],
    out: Annotated[Path, Option(metavar="RUN", help="A new folder for the model and its trace.")],
    label: options.Labels = None,
    objective: Annotated[
        str | None, Option(metavar="O", help="By default it is inferred from the label.")
    ] = None,
    rounds: Annotated[int, Option(metavar="N", min=0, help="Rounds of boosting.")] = 100,
    param: options.Parameters = None,
    valid: Annotated[
        str | None, Option(metavar="FILE", help="A file to score after each round.")
    ] = None,
    early_stopping: Annotated[
        int | None,
        Option(
            "--early-stopping",
            "--early-stopping-rounds",
            metavar="N",
            min=1,
            help="Stop after N rounds without a better score on --valid.",
        ),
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
    stream: Annotated[
        bool, Option("--stream", help="Keep the features on disk, for files larger than memory.")
    ] = False,
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Train on Parquet through this Dask scheduler's workers."),
    ] = None,
    level: options.TraceLevel = options.Level.SUMMARY,
    overwrite: options.Overwrite = False,
) -> None:
    """Train on a file, and record what happens inside."""
    from glassboost.cli.runs import check_model_destination
    from glassboost.cli.task import settle_task
    from glassboost.data.files.reading import (
        FileOptions,
        Roles,
        read_table_like,
        read_training_table,
    )
    from glassboost.trace.destination import check_destination

    settings = options.parse_parameters(param, objective)
    if early_stopping and valid is None:
        raise GlassboostError("--early-stopping watches the score on --valid, so give that too.")
    check_destination(out, overwrite)
    check_model_destination(out, level.value, overwrite)

    roles = Roles(label or (), weight, qid, base_margin, drop or (), categorical or ())
    how = options.file_options(
        encoding, sheet, doubtful_rows, decimal, dates, missing, skip_unlabelled, stream
    )
    if scheduler is not None:
        if valid_sheet or how != FileOptions(skip_unlabelled=skip_unlabelled):
            raise GlassboostError(
                "--scheduler reads Parquet by its column types, so it takes none of --stream, "
                "--missing, --decimal, --dates, --encoding, --sheet and --doubtful-rows."
            )
        paths = {"train": data} | ({} if valid is None else {"valid": valid})
        task = (paths, roles, skip_unlabelled, settings, rounds, early_stopping)
        _cluster_command()(scheduler, *task, out, level.value, overwrite)
        return
    table, settings = settle_task(read_training_table(data, roles, how), settings)
    tables = {"train": table}
    if valid is not None:
        how = replace(how, sheet=valid_sheet or sheet)
        tables["valid"] = read_table_like(valid, table.layout, how, table.spelling, labelled=True)
    del table  # Frees the cells once their matrix is made.
    _fit(tables, settings, rounds, early_stopping, stream, out, level.value, overwrite)


def _cluster_command() -> Any:
    try:
        from glassboost.cli.on_cluster import train_on_cluster
    except ImportError:
        raise GlassboostError(f"--scheduler needs Dask: {install_command('dask')}") from None
    return train_on_cluster


def _fit(
    tables: "dict[str, ParsedFile]",
    settings: dict[str, Any],
    rounds: int,
    patience: int | None,
    stream: bool,
    out: Path,
    level: str,
    overwrite: bool,
) -> None:
    layout, spelling = tables["train"].layout, tables["train"].spelling
    with contextlib.ExitStack() as cleanup:
        evals = [(_matrix(tables.pop(name), settings, stream, cleanup), name) for name in [*tables]]

        import glassboost as gb
        from glassboost.cli import runs
        from glassboost.cli.progress import Progress
        from glassboost.cli.summary import Summary

        summary, run_id = Summary(), runs.new_run_id()
        with runs.recording(out, level, overwrite, spelling, run_id) as recorder:
            watchers = [runs.LayoutKeeper(layout), recorder, Progress(rounds), summary]
            if level == "private":
                watchers.insert(0, runs.ModelKeeper(out, run_id))
            booster = gb.train(
                settings,
                evals[0][0],
                rounds,
                evals,
                early_stopping_rounds=patience,
                verbose_eval=False,
                callbacks=watchers,
            )
    if level == "private" and patience:  # With dart, early stopping returns an earlier model.
        runs.save_beside(booster.model, out, run_id)
    model_file = runs.model_path(out, level)
    if level != "private" and patience and booster.model.has_weighted_trees:
        model_file = runs.keep_best_dart_model(booster.model, out)
    summary.show(out, model_file)


def _matrix(
    table: "ParsedFile", settings: dict[str, Any], stream: bool, cleanup: contextlib.ExitStack
) -> "DMatrix":
    from glassboost.foundation.errors import counted

    if settings["objective"] == "survival:aft":
        table = table.with_label_bounds()
    n_threads = settings.get("nthread", 0)
    matrix: DMatrix
    if stream:
        matrix = cleanup.enter_context(table.streamed_matrix(settings.get("max_bin"), n_threads))
    else:
        matrix = table.matrix(n_threads)
    n_named = len(matrix.schema.categories)
    say(
        f"Read {counted(matrix.num_row(), 'row')} and {counted(matrix.num_col(), 'feature')}"
        f"{f' ({n_named:,} categorical)' if n_named else ''} from {table.title}."
    )
    return matrix
