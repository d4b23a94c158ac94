"""What a replay established, in a few lines."""

import json
from collections import defaultdict

from glassboost.trace.reader import Trace

_STORED = {"cover": "covers", "gain": "gains", "leaf": "leaves"}
_QUANTITIES = {
    "intercept": "intercept",
    "prediction": "predictions",
    "gradient": "gradients",
    "sample": "sampled rows",
    "columns": "sampled columns",
    "cuts": "cuts",
    "best_candidates": "rejected candidates",
}
_PARAMETERS = ("eta", "reg_lambda", "reg_alpha", "max_depth", "min_child_weight", "gamma")


def summary_of(trace: Trace) -> str:
    notes = trace.manifest["details"]["replay"]
    version = ".".join(map(str, notes["writer_version"] or ()))
    source = "a dump" if "objective" in notes["lacks"] else f"a model file of release {version}"
    lines = [
        f"Replayed {trace.n_iterations:,} rounds of {trace.params['objective']} from {source}."
    ]
    counts = [
        f"{count['agree']:,} of {count['checked']:,} {_STORED[name]}"
        for name, count in notes["agreement"].items()
        if count["checked"]
    ]
    lines.append(f"The data gives {', '.join(counts)}.")
    if trace.params["subsample"] < 1 and trace.provenance("gradient") == "inferred":
        lines.append("That is as expected of trees that each saw only a sample of these rows.")
    elif notes["drops_trees"] and not notes["drops"]:
        need = " They need the training's config." * ("rate_drop" not in notes["given"])
        lines.append(f"Dart's drops could not be rebuilt.{need}")
    known = defaultdict(list)
    for name, title in _QUANTITIES.items():
        known[trace.provenance(name)].append(title)
    changes = trace.table("rounds")["changed_params"].to_pylist()
    by_round = [trace.params | json.loads(text) for text in changes]
    for name in dict.fromkeys([*_PARAMETERS, *notes["inferred"]]):
        values = [params.get(name) for params in by_round]
        if any(value != values[0] for value in values):
            known[trace.provenance(name)].append(f"{name} by round ({values[0]} to {values[-1]})")
        elif name in notes["given"] and trace.provenance(name) == "inferred":
            known["given"].append(f"{name}={trace.params[name]}")
        elif trace.provenance(name) == "unknown" and name != "tree_method":
            known["unknown"].append(name)
        else:
            word = "inferred" if name == "tree_method" else trace.provenance(name)
            known[word].append(f"{name}={notes['inferred'].get(name, trace.params.get(name))}")
    words = ("verified", "given", "inferred", "unknown")
    return "\n".join(
        lines + [f"  {word:8}  {', '.join(known[word])}" for word in words if known[word]]
    )
