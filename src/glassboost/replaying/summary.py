"""A short text about a replay: what it verified, what it inferred and what is unknown."""

import json
from collections import defaultdict
from collections.abc import Iterator

from glassboost.replaying.record import ReplayRecord
from glassboost.replaying.sources import OWN_FORMAT
from glassboost.replaying.sources.vocabulary import Wording, vocabulary_of
from glassboost.trace.reader import Trace

_PLURALS = {"cover": "covers", "gain": "gains", "leaf": "leaves"}
_KEYWORD_TITLES = {
    "intercept": "intercept",
    "prediction": "predictions",
    "gradient": "gradients",
    "sample": "sampled rows",
    "columns": "sampled columns",
    "cuts": "cuts",
    "best_candidates": "rejected candidates",
}
_ALWAYS_SHOWN = ("eta", "reg_lambda", "reg_alpha", "max_depth", "min_child_weight", "gamma")


def summary_of(trace: Trace) -> str:
    record = ReplayRecord.of(trace.manifest)
    assert record is not None, "only a replay has a summary"
    version = ".".join(map(str, record.writer_version or ()))
    source = f"a model file of release {version}" if version else f"a {record.library} model"
    loss = record.library_params.get("loss_function") or trace.params["objective"]
    source = "a dump" if "objective" in record.lacks and record.library == OWN_FORMAT else source
    plurals = _PLURALS | {"cover": vocabulary_of(record.library).covers}
    counts = [
        f"{count.agree:,} of {count.checked:,} {plurals[name]}"
        for name, count in record.agreement.items()
        if count.checked
    ]
    lines = [
        f"Replayed {trace.n_iterations:,} rounds of {loss} from {source}.",
        f"The data gives {', '.join(counts)}.",
    ]
    if record.slip:
        lines.append(str(record.slip))
    elif record.guesses_subsample:
        lines.append(
            f"The trees hold about {trace.params['subsample']:.0%} of these rows: either the model "
            "sampled rows, or it was trained on only a part of this data."
        )
    elif trace.params["subsample"] < 1 and trace.provenance("gradient") == "inferred":
        lines.append("That is expected of trees that each saw only a sample of these rows.")
    elif record.drops_trees and not record.drops:
        advice = "" if "rate_drop" in record.given else " They need the training's config."
        lines.append(f"Dart's drops could not be rebuilt.{advice}")

    by_provenance = defaultdict(list)
    for keyword, title in _KEYWORD_TITLES.items():
        by_provenance[trace.provenance(keyword)].append(title)
    for word, text in _parameters(trace, record):
        by_provenance[word].append(text)
    for word in ("verified", "given", "inferred", "unknown"):
        if by_provenance[word]:
            lines.append(f"  {word:8}  {', '.join(by_provenance[word])}")
    return Wording(vocabulary_of(record.library))("\n".join(lines))


def _parameters(trace: Trace, record: ReplayRecord) -> Iterator[tuple[str, str]]:
    """Yield how each parameter is known, and its text."""
    changes = trace.table("rounds")["changed_params"].to_pylist()
    by_round = [trace.params | json.loads(text) for text in changes]
    words = vocabulary_of(record.library)
    limits = ["max_leaves"] if trace.params["max_leaves"] and words.names else []
    limits += {words.name("min_data_in_leaf")} & record.library_params.keys()
    shown = [name for name in _ALWAYS_SHOWN if name not in words.lacks]
    for name in dict.fromkeys([*shown, *limits, *record.inferred]):
        if name in record.library_params:
            word = "given" if name in record.given else "inferred"
            yield word, f"{name}={record.library_params[name]}"
            continue
        word, values = trace.provenance(name), [params.get(name) for params in by_round]
        if any(value != values[0] for value in values):
            yield word, f"{name} by round ({values[0]} to {values[-1]})"
        elif word == "inferred" and name in record.given:
            yield "given", f"{name}={trace.params[name]}"
        elif word == "unknown" or (name == "subsample" and record.guesses_subsample):
            yield "unknown", name
        else:
            yield word, f"{name}={record.inferred.get(name, trace.params.get(name))}"
