"""The text that `save_model` and `model_to_string` give."""

import json
import re
from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array, Ints, Longs
from glassboost.foundation.errors import GlassboostError, NotConvertibleError
from glassboost.replaying.sources.lightgbm.saved import (
    CATEGORICAL,
    LINEAR_TREES,
    FeatureInfo,
    SavedModel,
    SavedTrees,
)

Block = dict[str, str]

_BY_SPLIT = {
    **dict.fromkeys(("split_feature", "decision_type", "left_child", "right_child"), np.int64),
    **dict.fromkeys(("split_gain", "threshold", "internal_value", "internal_weight"), np.float64),
    "internal_count": np.int64,
}
_BY_LEAF = {"leaf_value": np.float64, "leaf_weight": np.float64, "leaf_count": np.int64}


def read_text(text: str) -> SavedModel:
    body, found, tail = text.partition("\nend of trees")
    if not found:
        raise GlassboostError("it is cut off or damaged: the line 'end of trees' is missing")
    head, *trees = body.split("\nTree=")
    header = _block(head)
    names = _entry(header, "feature_names").split(" ")
    features = [_feature(info) for info in _entry(header, "feature_infos").split(" ")]
    if not len(names) == len(features) == _whole(header, "max_feature_idx") + 1:
        raise GlassboostError("feature_names, feature_infos and max_feature_idx disagree")
    if "tree_sizes" in header:
        sizes = [str(len("Tree=\n") + len(tree)) for tree in trees]
        if sizes != header["tree_sizes"].split():
            raise GlassboostError("its trees do not have the lengths that tree_sizes lists")
    n_outputs = _whole(header, "num_tree_per_iteration")
    if n_outputs != _whole(header, "num_class"):
        raise GlassboostError("num_class and num_tree_per_iteration disagree")
    parameters = _parameters(tail)
    if "objective" not in header and parameters.get("objective", "custom") != "custom":
        raise GlassboostError("its line 'objective' is missing")
    return SavedModel(
        objective=header.get("objective", ""),
        n_outputs=n_outputs,
        is_averaged="average_output" in header or parameters.get("boosting") == "rf",
        feature_names=names,
        features=features,
        parameters=parameters,
        pandas_categorical=_pandas_categorical(tail),
        read_trees=partial(_read_trees, trees),
    )


def _block(text: str) -> Block:
    return dict(line.partition("=")[::2] for line in text.split("\n"))


def _entry(block: Block, key: str) -> str:
    if key not in block:
        raise GlassboostError(f"its line {key!r} is missing")
    return block[key]


def _whole(block: Block, key: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text := _entry(block, key)):
        raise GlassboostError(f"{key} must be a whole number, not {text[:20]!r}")
    return int(text)


def _feature(info: str) -> FeatureInfo | None:
    try:
        if info.startswith("["):
            low, high = map(float, info[1:-1].split(":"))
            return FeatureInfo(low, high)
        if info == "none":
            return None
        codes = tuple(code for code in map(int, info.split(":")) if code >= 0)
        return FeatureInfo(0, max(codes, default=0), codes)
    except ValueError:
        raise GlassboostError(f"feature_infos has the entry {info[:40]!r}") from None


def _parameters(tail: str) -> dict[str, str]:
    _, has_start, rest = tail.partition("\nparameters:")
    section, has_end, _ = rest.partition("\nend of parameters")
    if has_start and not has_end:
        raise GlassboostError("it is cut off or damaged: the line 'end of parameters' is missing")
    return dict(re.findall(r"^\[(\w+): (.*)\]$", section, re.MULTILINE))


def _pandas_categorical(tail: str) -> list[list[Any]]:
    _, found, rest = tail.partition("\npandas_categorical:")
    try:
        return checked_categories(json.loads(rest) if found else None)
    except (ValueError, RecursionError):
        raise GlassboostError("its pandas_categorical is cut off or damaged") from None


def checked_categories(lists: Any) -> list[list[Any]]:
    if not isinstance(lists, list | None) or {*map(type, lists or ())} - {list}:
        raise GlassboostError("its pandas_categorical is not a list of lists")
    return lists or []


def _read_trees(texts: list[str]) -> SavedTrees:
    blocks = [_block(text) for text in texts]
    if any(block.get("is_linear", "0") != "0" and "leaf_const" in block for block in blocks):
        raise NotConvertibleError(LINEAR_TREES)
    ones = np.ones(len(blocks), np.int64)
    n_leaves = _numbers(blocks, "num_leaves", np.int64, ones)
    for block in blocks:
        if block["num_leaves"] == "1":  # Releases differ in what they write for such a tree.
            block.update(leaf_weight="0", leaf_count=block.get("leaf_count") or "0")
    arrays = {key: _numbers(blocks, key, kind, n_leaves - 1) for key, kind in _BY_SPLIT.items()}
    arrays |= {key: _numbers(blocks, key, kind, n_leaves) for key, kind in _BY_LEAF.items()}
    splits = np.flatnonzero(arrays["decision_type"] & CATEGORICAL)
    owners = np.cumsum(n_leaves - 1).searchsorted(splits, "right")
    sets = {tree: _code_sets(blocks[tree], tree) for tree in set(owners.tolist())}
    categories = {}
    for split, tree in zip(splits.tolist(), owners.tolist(), strict=True):
        if (index := arrays["threshold"][split].item()) not in sets[tree]:
            raise GlassboostError(f"tree {tree} names a set of categories that it lacks")
        categories[split] = sets[tree][index]
    shrinkage = _numbers(blocks, "shrinkage", np.float64, ones)
    return SavedTrees(n_leaves, shrinkage, **arrays, categories=categories)


def _numbers(blocks: list[Block], key: str, dtype: type, counts: Longs) -> Array:
    """Return one line of each tree, joined. `counts` is how many numbers each must have."""
    lines = [block.get(key, "").split() for block in blocks]
    for tree, (cells, count) in enumerate(zip(lines, counts.tolist(), strict=True)):
        if len(cells) != count:
            raise GlassboostError(f"tree {tree} has {len(cells)} entries in {key}, not {count}")
    return _parsed(chain.from_iterable(lines), dtype, key)


def _parsed(cells: Iterable[str], dtype: type, key: str) -> Array:
    try:
        return np.fromiter(map(float if dtype is np.float64 else int, cells), dtype)
    except (ValueError, OverflowError):
        raise GlassboostError(f"a tree's {key} has an entry that is not a valid number") from None


def _code_sets(block: Block, tree: int) -> dict[float, Ints]:
    """Each set is a run of 32-bit words, with a bit for each code."""
    edges = _parsed(block.get("cat_boundaries", "").split(), np.int64, "cat_boundaries")
    words = _parsed(block.get("cat_threshold", "").split(), np.uint32, "cat_threshold")
    if len(edges) < 2 or edges[0] or edges[-1] != len(words) or (np.diff(edges) < 1).any():
        raise GlassboostError(f"tree {tree} has cat_boundaries that do not fit its cat_threshold")
    bits, starts = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"), 32 * edges
    return {
        index: bits[starts[index] : starts[index + 1]].nonzero()[0].astype(np.int32)
        for index in range(len(edges) - 1)
    }
