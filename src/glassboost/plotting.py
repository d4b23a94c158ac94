"""Pictures of importances and trees, with the arguments that XGBoost's functions take."""

import importlib
import io
from collections.abc import Mapping
from typing import Any

from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.extras import install_command
from glassboost.model.dump import to_dot
from glassboost.model.ensemble import Model
from glassboost.model.feature_map import FeatureMap, shown_schema
from glassboost.model.importance import importance

__all__ = ["plot_importance", "plot_tree", "to_graphviz"]


def plot_importance(
    booster: Any,
    *,
    ax: Any = None,
    height: float = 0.2,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    fmap: FeatureMap = "",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str = "{v}",
    **kwargs: Any,
) -> Any:
    """Draw a bar for each feature, the longest on top, and return the Matplotlib axes.

    booster : a Booster, a fitted estimator, or a dict of scores by feature name
    values_format : how to print the score `v` beside its bar, such as "{v:.2f}"
    kwargs : passed on to `Axes.barh`
    """
    is_scores = isinstance(booster, Mapping)
    scores = booster if is_scores else importance(_model_of(booster), importance_type, fmap)
    if not scores:
        raise GlassboostError("There are no importances to plot: no tree has a split.")
    if max_num_features is not None and max_num_features < 1:
        raise GlassboostError(f"max_num_features must be at least 1, not {max_num_features}.")
    for name, limits in (("xlim", xlim), ("ylim", ylim)):
        if limits is not None and not (isinstance(limits, tuple | list) and len(limits) == 2):
            raise GlassboostError(f"{name} must be a pair of numbers, not {limits!r}.")
    # A linear model's weights have signs. With several outputs, a feature's magnitudes add up.
    scores = {k: sum(map(abs, v)) if isinstance(v, list) else v for k, v in scores.items()}
    names = sorted(scores, key=lambda name: abs(scores[name]))[-(max_num_features or 0) :]
    lengths, places = [scores[name] for name in names], range(len(names))

    ax = _new_axes() if ax is None else ax
    ax.barh(places, lengths, height=height, **kwargs)
    ax.set_yticks(places, names, parse_math=False)  # A "$" in a name is no formula.
    if show_values:
        for place, length in enumerate(lengths):
            start = max(length, 0) + 0.01 * abs(lengths[-1])
            ax.text(start, place, values_format.format(v=length), va="center")
    texts = {"title": title, "xlabel": xlabel, "ylabel": ylabel}
    span = 1.1 * min(0, *lengths), 1.1 * abs(lengths[-1]) or 1
    ax.set(xlim=xlim or span, ylim=ylim or (-1, len(names)))
    ax.set(**{key: text for key, text in texts.items() if text is not None})
    ax.grid(grid)
    return ax


def to_graphviz(
    booster: Any,
    *,
    fmap: FeatureMap = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: Mapping[str, Any] | None = None,
    leaf_node_params: Mapping[str, Any] | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """Return tree `tree_idx` of a Booster or fitted estimator as a `graphviz.Source`.

    num_trees : the older name of `tree_idx`
    yes_color, no_color : the colours of the edges that missing values take, and of the others
    condition_node_params, leaf_node_params : Graphviz attributes of the splits and of the leaves
    rankdir, kwargs : Graphviz attributes of the graph
    """
    model = _model_of(booster)
    model.require_trees("Drawing a tree")
    if num_trees is not None and tree_idx not in (0, num_trees):
        raise GlassboostError("num_trees is the older name of tree_idx. Give only one of them.")
    index = tree_idx if num_trees is None else num_trees
    if not -len(model.trees) <= index < len(model.trees):
        raise GlassboostError(f"There is no tree {index}: the model has {len(model.trees)} trees.")
    colors = {"yes_color": yes_color, "no_color": no_color}
    style = {
        "graph_attrs": kwargs | ({"rankdir": rankdir} if rankdir else {}),
        "edge": {key: color for key, color in colors.items() if color is not None},
        "condition_node_params": condition_node_params or {},
        "leaf_node_params": leaf_node_params or {},
    }
    source = to_dot(model.trees[index], shown_schema(model, fmap), with_stats, style)
    return _optional("graphviz").Source(source)


def plot_tree(
    booster: Any,
    *,
    fmap: FeatureMap = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    ax: Any = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """Draw what `to_graphviz` gives on Matplotlib axes, and return them. Needs Graphviz's `dot`."""
    graph = to_graphviz(
        booster,
        fmap=fmap,
        num_trees=num_trees,
        rankdir=rankdir,
        with_stats=with_stats,
        tree_idx=tree_idx,
        **kwargs,
    )
    picture = _optional("matplotlib.image").imread(io.BytesIO(graph.pipe(format="png")))
    ax = _new_axes() if ax is None else ax
    ax.imshow(picture)
    ax.set_axis_off()
    return ax


def _model_of(booster: Any) -> Model:
    owner = booster.get_booster() if hasattr(booster, "get_booster") else booster
    model = getattr(owner, "model", owner)
    if not isinstance(model, Model):
        raise GlassboostError(
            f"Expected a trained glassboost Booster or estimator, not {type(booster).__name__}."
        )
    return model


def _new_axes() -> Any:
    return _optional("matplotlib.pyplot").subplots()[1]


def _optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"Plotting needs {module}: {install_command('plot')}") from error
