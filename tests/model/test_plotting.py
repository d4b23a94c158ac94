import inspect
import shutil

import pytest
import xgboost as xgb
from matplotlib.figure import Figure

import glassboost as gb
from glassboost import plotting
from glassboost.foundation.errors import GlassboostError
from tests.datasets import require
from tests.model.oracle import case, table


def booster_of(kind):
    return gb.Booster(model_file=case(kind).booster.save_raw("ubj"))


@pytest.mark.parametrize("name", plotting.__all__)
def test_arguments_and_defaults_are_xgboosts(name):
    ours, theirs = (inspect.signature(getattr(module, name)) for module in (plotting, xgb))
    assert [(p.name, p.kind, p.default) for p in ours.parameters.values()] == [
        (p.name, p.kind, p.default) for p in theirs.parameters.values()
    ]


@pytest.mark.versions
@pytest.mark.parametrize("options", [{}, {"importance_type": "cover", "max_num_features": 3}])
def test_bars_and_labels_are_xgboosts(options):
    ours = plotting.plot_importance(booster_of("plain"), ax=Figure().subplots(), **options)
    theirs = xgb.plot_importance(case("plain").booster, ax=Figure().subplots(), **options)

    def content(ax):
        texts = [text.get_text() for text in (*ax.get_yticklabels(), *ax.texts, ax.title)]
        return texts, [bar.get_width() for bar in ax.patches], ax.get_ylim()

    assert content(ours) == content(theirs)


def test_a_name_is_never_read_as_a_formula():
    ax = plotting.plot_importance({r"$\cost$": 2, "b": 1}, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert ax.get_yticklabels()[-1].get_text() == r"$\cost$"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tree_idx": -1, "with_stats": True, "rankdir": "LR", "size": "4,4"},
        {"yes_color": "green", "no_color": "#123456"},
        {"condition_node_params": {"style": "filled", "shape": "box"}},
        {"leaf_node_params": {"shape": "plain"}},
    ],
)
def test_the_graph_is_xgboosts(options):
    expected = xgb.to_graphviz(case("categorical").booster, **options).source
    assert plotting.to_graphviz(booster_of("categorical"), **options).source == expected


def test_an_estimator_is_plotted_through_its_booster():
    estimator = gb.XGBRegressor(n_estimators=1, max_depth=2, n_jobs=1).fit(*table(100, seed=0))
    expected = estimator.get_booster().get_dump(dump_format="dot")[0]
    assert plotting.to_graphviz(estimator).source.strip() == expected


@pytest.mark.versions
def test_a_tree_is_drawn_on_the_axes():
    require(shutil.which("dot"), "needs Graphviz's dot program")
    ax = plotting.plot_tree(booster_of("categorical"), ax=Figure().subplots(), tree_idx=1)
    assert ax.images[0].get_array().std() > 0


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(GlassboostError, match="no tree has a split"):
        plotting.plot_importance(booster_of("stumps"))
    with pytest.raises(GlassboostError, match="no tree 4"):
        plotting.to_graphviz(booster_of("plain"), num_trees=4)
    with pytest.raises(GlassboostError, match="not str"):
        plotting.plot_tree("model.json")
