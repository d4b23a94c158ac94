"""Trees for people and other tools: XGBoost's text, JSON and Graphviz dumps, and a table."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from glassboost.data.cuts import NO_LIMIT
from glassboost.data.schema import Schema
from glassboost.foundation.errors import GlassboostError
from glassboost.model.ensemble import Model
from glassboost.model.feature_map import FeatureMap, shown_schema
from glassboost.model.tree import Tree
from glassboost.model.weights import dump_weights

Style = Mapping[str, Mapping[str, Any]]

_STYLE_GROUPS = ("graph_attrs", "edge", "condition_node_params", "leaf_node_params")
_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"})
_MAX_VALUES_SHOWN = 3
_TABLE_COLUMNS = (
    *("Tree", "Node", "ID", "Feature", "Split", "Yes", "No", "Missing"),
    *("Gain", "Cover", "Category"),
)


class _Node(NamedTuple):
    """`kind` is "leaf", "c" for a split on `codes`, or else the feature's type."""

    id: int
    depth: int
    kind: str
    name: str
    threshold: float
    codes: list[int]
    left: int
    right: int
    missing: int
    gain: float
    cover: float
    values: list[float]

    @property
    def yes_and_no(self) -> tuple[int, int]:
        """The children for which the printed test holds and fails. An indicator tests presence."""
        flipped = self.kind == "c" or (self.kind == "i" and self.missing == self.left)
        return (self.right, self.left) if flipped else (self.left, self.right)

    @property
    def shown_threshold(self) -> float:
        whole = self.kind == "int" and abs(self.threshold) < NO_LIMIT
        return math.ceil(self.threshold) if whole else self.threshold


def dump_trees(
    model: Model, fmap: FeatureMap = "", with_stats: bool = False, dump_format: str = "text"
) -> list[str]:
    """Return one string a tree. The format is "text", "json", "dot", or "dot:" and a JSON style."""
    name, _, options = str(dump_format).partition(":")
    if name not in ("text", "json", "dot"):
        raise GlassboostError(f"A dump's format is 'text', 'json' or 'dot', not {dump_format!r}.")
    if model.linear:
        return [dump_weights(model.linear, name)]
    schema = shown_schema(model, fmap)
    if name == "dot":
        style = _parse_style(options)
        return [to_dot(tree, schema, with_stats, style) for tree in model.trees]
    render = _to_text if name == "text" else _to_json
    return [render(tree, schema, with_stats) for tree in model.trees]


def to_dataframe(model: Model, fmap: FeatureMap = "") -> Any:
    """Return a pandas frame with a row for each node. At a leaf, `Gain` is the leaf's value."""
    model.require_trees("`trees_to_dataframe`")
    import pandas as pd

    schema = shown_schema(model, fmap)
    rows = [
        _table_row(index, node)
        for index, tree in enumerate(model.trees)
        for node in sorted(_walk(tree, schema))
    ]
    return pd.DataFrame({name: [row[i] for row in rows] for i, name in enumerate(_TABLE_COLUMNS)})


def _table_row(tree: int, node: _Node) -> tuple[Any, ...]:
    def rounded(value: float) -> float:  # XGBoost reads its table back from the text dump.
        return float(_number(value))

    start, nan = (tree, node.id, f"{tree}-{node.id}"), math.nan
    if node.kind == "leaf":
        values = [rounded(value) for value in node.values]
        gain = values if len(values) > 1 else values[0]
        return (*start, "Leaf", nan, nan, nan, nan, gain, rounded(node.cover), nan)
    is_categorical = node.kind == "c"
    split = nan if is_categorical else rounded(node.shown_threshold)
    yes_and_no = node.yes_and_no if is_categorical else (node.left, node.right)
    children = [f"{tree}-{child}" for child in (*yes_and_no, node.missing)]
    codes = [str(code) for code in node.codes] if is_categorical else None
    return (*start, node.name, split, *children, rounded(node.gain), rounded(node.cover), codes)


def _walk(tree: Tree, schema: Schema) -> Iterator[_Node]:
    """Yield each node, then all of its left side, then all of its right side."""
    links = (tree.left, tree.right, tree.feature, tree.threshold, tree.default_left)
    splits = list(zip(*(array.tolist() for array in links), strict=True))
    numbers = list(zip(tree.gain.tolist(), tree.cover.tolist(), tree.value.tolist(), strict=True))
    stack = [(0, 0)]
    while stack:
        id_, depth = stack.pop()
        left, right, feature, threshold, default_left = splits[id_]
        kind, name, codes = "leaf", "", []
        if left >= 0:
            stack += [(right, depth + 1), (left, depth + 1)]
            name, declared = schema.name(feature), schema.types[feature] if schema.types else "q"
            kind = declared if declared in ("i", "int") else "q"
            if id_ in tree.categories:
                kind, codes = "c", tree.categories[id_].tolist()
        missing = left if default_left else right
        yield _Node(id_, depth, kind, name, threshold, codes, left, right, missing, *numbers[id_])


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.9g}"


def _json_number(value: float) -> str:
    return _number(value) if math.isfinite(value) else json.dumps(value)


def _leaf(values: list[float], shorten: bool = True) -> str:
    texts = [_number(value) for value in values]
    if shorten and len(texts) > _MAX_VALUES_SHOWN:
        texts[_MAX_VALUES_SHOWN - 1 : -1] = ["..."]
    return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"


def _test(node: _Node, name: str, threshold: float) -> str:
    if node.kind == "c":
        return f"{name}:{{{','.join(map(str, node.codes))}}}"
    return name if node.kind == "i" else f"{name}<{_number(threshold)}"


def _to_text(tree: Tree, schema: Schema, with_stats: bool) -> str:
    lines = []
    for node in _walk(tree, schema):
        if node.kind == "leaf":
            line = f"leaf={_leaf(node.values)}"
        else:
            name = json.dumps(node.name, ensure_ascii=False)[1:-1]
            yes, no = node.yes_and_no
            line = f"[{_test(node, name, node.shown_threshold)}] yes={yes},no={no}"
            line += "" if node.kind == "i" else f",missing={node.missing}"
            line += f",gain={_number(node.gain)}" if with_stats else ""
        line += f",cover={_number(node.cover)}" if with_stats else ""
        indent = "" if node.kind == "i" else "\t" * node.depth  # As XGBoost has it.
        lines.append(f"{indent}{node.id}:{line}\n")
    return "".join(lines)


def _to_json(tree: Tree, schema: Schema, with_stats: bool) -> str:
    parts = []
    nodes = list(_walk(tree, schema))
    for node, next_depth in zip(nodes, [*(node.depth for node in nodes[1:]), 0], strict=True):
        parts.append("  " * (node.depth + 1) + f'{{ "nodeid": {node.id}, ')
        cover = f', "cover": {_json_number(node.cover)}' if with_stats else ""
        if node.kind == "leaf":
            end = f"{cover} }}" if with_stats else "}"
            parts.append(f'"leaf": {_leaf(node.values, shorten=False)} {end}')
            parts += [f"\n{'  ' * level}]}}" for level in range(node.depth, next_depth, -1)]
            parts.append(", \n" if next_depth else "")
            continue
        parts.append(f'"depth": {node.depth}, "split": {json.dumps(node.name, ensure_ascii=False)}')
        if node.kind != "i":
            condition = node.codes if node.kind == "c" else _json_number(node.shown_threshold)
            parts.append(f', "split_condition": {condition}')
        parts.append(', "yes": {}, "no": {}'.format(*node.yes_and_no))
        parts.append(" " if node.kind == "i" else f', "missing": {node.missing} ')
        gain = f', "gain": {_json_number(node.gain)}' if with_stats else ""
        parts.append(f'{gain}{cover}, "children": [\n')
    return "".join(parts)


def _parse_style(options: str) -> Style:
    try:
        style = json.loads(options or "{}")
    except ValueError:
        style = None
    if not isinstance(style, dict) or not all(
        group in _STYLE_GROUPS and isinstance(settings, dict) for group, settings in style.items()
    ):
        raise GlassboostError(
            f"'dot:' must be followed by a JSON object of objects named {', '.join(_STYLE_GROUPS)}."
        )
    return style


def _dot_text(value: Any) -> str:
    return str(value).translate(_DOT_ESCAPES)


def _dot_settings(style: Style, group: str) -> list[str]:
    settings = sorted(style.get(group, {}).items())
    if strange := [key for key, _ in settings if not str(key).isidentifier()]:
        raise GlassboostError(f"{strange[0]!r} is not the name of a Graphviz attribute.")
    return [f'{key}="{_dot_text(value)}" ' for key, value in settings]


def to_dot(tree: Tree, schema: Schema, with_stats: bool, style: Style) -> str:
    """`style` may hold "graph_attrs", "edge", "condition_node_params" and "leaf_node_params"."""
    graph = "".join(f"    graph [ {setting}]\n" for setting in _dot_settings(style, "graph_attrs"))
    split_style = "".join(_dot_settings(style, "condition_node_params"))
    leaf_style = "".join(_dot_settings(style, "leaf_node_params"))
    # In XGBoost "yes_color" marks the edge that missing values take, whatever its answer.
    missing_color = _dot_text(style.get("edge", {}).get("yes_color", "#0000FF"))
    other_color = _dot_text(style.get("edge", {}).get("no_color", "#FF0000"))
    blocks = []
    for node in _walk(tree, schema):
        cover = f"\ncover={_number(node.cover)}"
        if node.kind == "leaf":
            label = f"leaf={_leaf(node.values)}{cover if with_stats else ''}"
            blocks.append(f'    {node.id} [ label="{label}" {leaf_style}]\n')
            continue
        label = _test(node, _dot_text(node.name), node.threshold)
        if with_stats or node.kind == "c":  # XGBoost always shows a categorical split's.
            label += f"\ngain={_number(node.gain)}{cover}"
        block = f'    {node.id} [ label="{label}" {split_style}]\n'
        for child in (node.left, node.right):
            is_yes = child == (node.right if node.kind == "c" else node.left)
            answer = ("yes" if is_yes else "no") + (", missing" if child == node.missing else "")
            color = missing_color if child == node.missing else other_color
            block += f'    {node.id} -> {child} [label="{answer}" color="{color}"]\n'
        blocks.append(block)
    return f"digraph {{\n    graph [ rankdir=TB ]\n{graph}\n" + "\n".join(blocks) + "}"
