"""Seeded rows with missing values, and a label for each kind of task."""

import numpy as np
import pandas as pd

_rng = np.random.default_rng(0)
X = _rng.normal(size=(300, 4)).astype(np.float32)
_signal = 2 * X[:, 0] - X[:, 1] * X[:, 2] + _rng.normal(size=300) / 2 + 0.5
X[_rng.random(X.shape) < 0.05] = np.nan
LABELS = {
    "regression": _signal,
    "binary": (_signal > 0).astype(int),
    "multiclass": np.digitize(_signal, [-1, 1]),
    "counts": _rng.poisson(np.exp(_signal / 4)),
}
PARAMS = {
    "regression": {"objective": "reg:squarederror"},
    "binary": {"objective": "binary:logistic"},
    "multiclass": {"objective": "multi:softprob", "num_class": 3},
    "counts": {"objective": "count:poisson"},
}
FRAME = pd.DataFrame(X, columns=list("abcd"))
WITH_CATEGORIES = FRAME.assign(d=pd.cut(_signal, 7, labels=list("tuvwxyz"), ordered=False))
