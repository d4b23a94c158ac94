"""`glassboost why`: explain a node, a tree, a feature or a row."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from glassboost.cli import options, training_data
from glassboost.cli.messages import show
from glassboost.foundation.errors import GlassboostError


def why(
    run: Annotated[Path, Argument(metavar="RUN", help="A run's folder.")],
    iteration: Annotated[
        int | None, Option("--round", metavar="R", help="Explain a tree of this round, from 0.")
    ] = None,
    tree: Annotated[
        int | None, Option(metavar="T", help="Which tree of the round. By default the first, 0.")
    ] = None,
    node: Annotated[
        int | None, Option(metavar="N", help="Explain this node of the tree. The root is 0.")
    ] = None,
    feature: Annotated[
        str | None, Option(metavar="NAME", help="Explain where this feature won and lost.")
    ] = None,
    row: Annotated[
        int | None, Option(metavar="I", help="Explain this training row, from 0. Needs --data.")
    ] = None,
    data: training_data.Data = None,
    label: training_data.Labels = None,
    weight: options.Weight = None,
    qid: options.Qid = None,
    base_margin: options.BaseMargin = None,
    sheet: options.Sheet = None,
    doubtful_rows: options.DoubtfulRows = None,
    encoding: options.Encoding = "utf-8",
    as_json: Annotated[bool, Option("--json", help="Write the answer as JSON.")] = False,
) -> None:
    """Explain a node, a tree, a feature or a row."""
    if iteration is None and (tree is not None or node is not None):
        raise GlassboostError("--tree and --node count within a round, so give --round too.")
    if sum(subject is not None for subject in (iteration, feature, row)) != 1:
        raise GlassboostError("Give exactly one of --round, --feature and --row.")

    from glassboost.analysis.why import why as explain

    how = options.file_options(encoding, sheet, doubtful_rows)
    trace = training_data.open_run(
        run, data, how, label, weight=weight, qid=qid, base_margin=base_margin
    )
    answer = explain(trace, iteration=iteration, tree=tree, node=node, feature=feature, row=row)
    show(json.dumps(answer.to_dict(), indent=2) if as_json else str(answer))
