"""A made-up payroll in which every cell is a secret, and a search for secrets in any file."""

import base64
import gzip
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import glassboost as gb

PARAMS = {"max_depth": 4, "max_bin": 64, "nthread": 1}
_NUMBER = re.compile(r"(?<![\w.])\d+\.\d+(?:[eE][-+]?\d+)?|(?<![\w.])\d{5,}(?![\w.])")


def payroll(n_rows=200):
    """Ten more people are declared as categories, and dropped. Row 17 has an outlying label."""
    row = np.arange(n_rows + 10)

    def scattered(step):
        """Spread over 0 to 1 by whole-number arithmetic, so the same on every machine."""
        return (row * row * step + row * 31) % 1009 / 1009

    X = pd.DataFrame(
        {
            "email": pd.Categorical([f"person{at * 37 % 1000:03}@secret.example" for at in row]),
            "team": pd.Categorical(np.array(["secret-a", "secret-b", "secret-c"])[row % 3]),
            "salary": 31_000.37 + 90_000 * scattered(577) + row,
            "bonus": np.where(row == 5, 7_654.321, np.where(row % 7 == 0, np.nan, 0)),
            "grade": 41_234.5 + 1_111.25 * (row % 4),
        }
    )
    y = 200_000.13 + X["salary"] + 30_000 * (row % 3 == 1) + 20_000 * scattered(313)
    y[17] = 987_654.3
    return X[:n_rows], y[:n_rows].to_numpy()


def matrix(X, y, **info):
    return gb.DMatrix(X, y, enable_categorical=True, **info)


def record(path, level="private", data=None, rounds=3, evaluated=("train", "one"), **params):
    X, y = payroll()
    data = matrix(X, y) if data is None else data
    evals = [(data, "train"), (matrix(X[17:18], y[17:18]), "one")]
    evals = [pair for pair in evals if pair[1] in evaluated]
    recorder = gb.Recorder(path, level)
    gb.train(PARAMS | params, data, rounds, evals, verbose_eval=False, callbacks=[recorder])
    return gb.open_trace(path)


def contents(path):
    """Return all text and all floats of a file or folder, however they are packed."""
    texts, numbers = [], []
    for file in [path] if path.is_file() else filter(lambda p: p.is_file(), path.rglob("*")):
        if file.suffix == ".parquet":
            for group in pq.read_metadata(file).to_dict()["row_groups"]:
                for statistics in filter(None, (c["statistics"] for c in group["columns"])):
                    ends = [statistics["min"], statistics["max"]]
                    numbers += [end for end in ends if isinstance(end, float)]
                    texts += [end for end in ends if isinstance(end, str)]
            for column in pq.read_table(file).columns:
                flat = pc.list_flatten(column) if pa.types.is_list(column.type) else column
                if pa.types.is_floating(flat.type):
                    numbers += flat.drop_null().to_pylist()
                elif pa.types.is_string(flat.type):
                    texts += flat.drop_null().to_pylist()
        elif "tfevents" in file.name:
            texts += _events(file.read_bytes())
        elif file.suffix == ".html":
            texts += _page(file.read_text())
        else:
            texts.append(file.read_text())
    return "\n".join(texts), np.array(numbers)


def _events(content):
    from tensorboardX.proto.event_pb2 import Event

    while content:
        size = int.from_bytes(content[:8], "little")
        yield str(Event.FromString(content[12 : 12 + size]))
        content = content[16 + size :]


def _page(page):
    yield re.sub(r"<(script|style)>.*?</\1>", "", page, flags=re.S)
    drawn = json.loads(re.search(r'id="drawn">(.*?)</script>', page, re.S)[1])
    for run in drawn["runs"]:
        for packed in (*run["trees"].values(), *run["histograms"].values()):
            yield gzip.decompress(base64.b64decode(packed)).decode()


def leaks(found, secrets):
    """Return the secret words and numbers in a path or a text. Numbers match to float32's bits."""
    text, numbers = (found, []) if isinstance(found, str) else contents(found)
    numbers = np.abs([*numbers, *map(float, _NUMBER.findall(text))])
    secrets = np.abs(np.asarray(secrets, float))
    secrets = secrets[secrets > 0]
    matches = [value for value in secrets if np.isclose(numbers, value, 2e-7, 0).any()]
    return [*re.findall(r"(?<!\S)\S*secret[.-]\w+", text), *matches]


def cells(X, y):
    return [*X.select_dtypes("number").to_numpy().ravel(), *y]
