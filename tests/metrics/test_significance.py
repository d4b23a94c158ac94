import numpy as np
import pytest
import xgboost as xgb

import glassboost as gb
from glassboost.data.meta import Meta
from glassboost.foundation.params import Params
from glassboost.metrics import is_maximized, make_metric
from glassboost.objectives import Task
from tests.workers import on_workers


def rows(decimals):
    rng = np.random.default_rng(0)
    label = (rng.random((500, 1)) < 0.3).astype(np.float32)
    score = (label + rng.standard_normal((500, 1))).round(decimals).astype(np.float32)
    return score, label, rng.uniform(0.5, 2, 500).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "decimals"),
    [("ams@0.15", 6), ("ams@0.7", 6), ("ams@0", 6), ("ams@0", 0), ("ams@1", 1)],
)
def test_the_score_and_its_name_are_xgboosts(name, decimals):
    score, label, weight = rows(decimals)
    texts = []
    for library in (gb, xgb):
        data = library.DMatrix(score, label, weight=weight, base_margin=score)
        texts.append(library.train({"eval_metric": name}, data, 0).eval(data).split(":"))

    assert texts[0][0] == texts[1][0]
    assert float(texts[0][1]) == pytest.approx(float(texts[1][1]), rel=1e-6)
    assert is_maximized(name)


def test_tied_rows_count_in_part_whatever_their_order_or_worker():
    (score, label, weight), metric = rows(0), make_metric("ams@0.15", Params())
    shards = np.split(np.random.default_rng(1).permutation(500), [200, 200])

    def on_shard(collective):
        own = shards[collective.rank]
        return metric(score[own], Task(Meta(len(own), label[own], weight[own]), 1, collective))

    edge = np.sort(score, axis=None)[-75]
    part = (score > edge) + (score == edge) * (75 - (score > edge).sum()) / (score == edge).sum()
    signal, background = weight @ (part * label), weight @ (part * (1 - label)) + 10
    expected = np.sqrt(2 * ((signal + background) * np.log1p(signal / background) - signal))
    alone = metric(score, Task(Meta(500, label, weight)))
    assert alone == pytest.approx(expected[0])
    assert on_workers(3, on_shard) == [alone] * 3
