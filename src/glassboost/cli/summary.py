"""The closing summary of `train`: scores, what the trees used, and why they stopped growing."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from rich.cells import cell_len, set_cell_size

from glassboost.analysis.text import STOP_REASONS, admitting_value
from glassboost.cli.messages import show
from glassboost.events import Event, Listener, Run
from glassboost.foundation.errors import counted

_N_FEATURES = 8
_BAR_WIDTH = 20


class Summary(Listener):
    keeps_arrays = False

    def wants(self, keyword: str, iteration: int | None) -> bool:
        return keyword in ("tree", "metric")

    def start(self, run: Run) -> None:
        self._run = run
        self._scores: dict[str, list[float]] = defaultdict(list)
        self._gains = np.zeros(run.model.schema.n_columns)
        self._n_splits = np.zeros(run.model.schema.n_columns, np.int64)
        self._stops: Counter[str] = Counter()
        self._refusal: tuple[float, str] | None = None

    def handle(self, event: Event) -> None:
        if event.keyword == "metric":
            for name, value in event.array.tolist():
                self._scores[f"{event.dataset} {name}"].append(value)
            return
        is_leaf = event.array["stop_reason"] != ""
        splits, leaves = event.array[~is_leaf], event.array[is_leaf]
        np.add.at(self._gains, splits["feature"], splits["gain"])
        np.add.at(self._n_splits, splits["feature"], 1)
        self._stops.update(leaves["stop_reason"].tolist())
        refused = leaves[(leaves["feature"] >= 0) & np.isfinite(leaves["admitted_at"])]
        refused = refused[refused["stop_reason"] != "no_gain"]
        if len(refused) and refused["gain"].max() > (self._refusal or (0.0,))[0]:
            leaf = refused[refused["gain"].argmax()]
            name = self._run.model.schema.name(int(leaf["feature"]))
            value = admitting_value(leaf["stop_reason"], leaf["admitted_at"])
            remedy = f"{leaf['stop_reason']}={value:g} would admit it." if value is not None else ""
            self._refusal = (
                float(leaf["gain"]),
                f"Best refused split: on {name}, gain {leaf['gain']:.4g}, at round "
                f"{event.iteration}, tree {event.tree}, node {leaf['node']}. "
                f"{remedy or 'A constraint forbids it.'}",
            )

    def show(self, out: Path, model_file: Path) -> None:
        model, objective = self._run.model, self._run.params["objective"]
        size = f"{counted(len(model.trees), 'tree')}, {self._stops.total():,} leaves"
        if model.linear:
            size = f"a linear model of {counted(model.linear.of_features.size, 'weight')}"
        sections = [
            [f"Trained {counted(model.n_rounds, 'round')} of {objective}: {size}."],
            [*self._score_lines()],
            [*(self._weight_lines() if model.linear else self._feature_lines())],
            [*self._stop_lines()],
            [f"Model: {model_file}", f"Trace: {out}"],
        ]
        show("\n" + "\n\n".join("\n".join(lines) for lines in sections if lines))

    def _score_lines(self) -> Iterator[str]:
        if not self._scores:
            return
        last = self._run.model.n_rounds - 1
        best = self._run.model.attributes.get("best_iteration")
        rounds = sorted({0, int(best or last), last})
        rows = [
            [name, *(f"{values[at]:.5g}" for at in rounds)] for name, values in self._scores.items()
        ]
        yield from _aligned(["Score", *(f"round {at}" for at in rounds)], rows)
        if best is not None:
            use = "uses the last weights" if self._run.model.linear else "stops there"
            yield f"Early stopping: round {best} was the best, and predict {use}."

    def _weight_lines(self) -> Iterator[str]:
        """With several outputs, show each feature's weight of the largest magnitude."""
        model = self._run.model
        weights = model.linear.of_features
        weights = weights[np.arange(len(weights)), np.abs(weights).argmax(axis=1)]
        largest = np.argsort(-np.abs(weights), kind="stable")[:_N_FEATURES].tolist()
        rows = [[model.schema.name(at), f"{weights[at]:.4g}"] for at in largest]
        yield from _aligned(["Largest weights", "per unit"], rows)

    def _feature_lines(self) -> Iterator[str]:
        used = np.flatnonzero(self._n_splits)
        if not len(used):
            yield "No tree has a split, so the model predicts the same for every row."
            return
        best = used[np.argsort(-self._gains[used], kind="stable")][:_N_FEATURES]
        shares = self._gains[best] / self._gains.sum()
        block = "\N{FULL BLOCK}" if (sys.stdout.encoding or "").startswith("utf") else "#"
        rows = [
            [self._run.model.schema.name(int(at)), f"{self._n_splits[at]:,}", f"{share:.1%}"]
            for at, share in zip(best, shares, strict=True)
        ]
        bars = [block * round(_BAR_WIDTH * share / shares[0]) for share in shares]
        yield from _aligned(["Feature", "splits", "gain"], rows, bars)
        n_others, n_unused = len(used) - len(best), len(self._gains) - len(used)
        counts = {"more used": n_others, "never used": n_unused}
        rest = [f"{count:,} {what}" for what, count in counts.items() if count > 0]
        if rest:
            yield f"  ({', '.join(rest)})"

    def _stop_lines(self) -> Iterator[str]:
        if not self._stops:
            return
        stops = self._stops.most_common()
        rows = [[why, f"{count:,}", f"{count / self._stops.total():.1%}"] for why, count in stops]
        remarks = [STOP_REASONS[why] for why, _ in stops]
        yield from _aligned(["Growth stopped by", "leaves", "share"], rows, remarks)
        if self._refusal:
            yield self._refusal[1]


def _aligned(header: list[str], rows: list[list[str]], tails: Sequence[str] = ()) -> Iterator[str]:
    """Format rows of a name, right-aligned figures and a trailing text."""
    lines = [header, *([f"  {name}".replace("\n", " "), *figures] for name, *figures in rows)]
    width = min(max(24, *(cell_len(line[0]) for line in lines)), 48)
    for index, (name, *figures) in enumerate(lines):
        tail = tails[index - 1] if tails and index else ""
        cells = "".join(f" {figure:>10}" for figure in figures)
        yield f"{set_cell_size(name, width)}{cells}  {tail}".rstrip()
