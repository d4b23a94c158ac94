"""Train on the Palmer penguins, then look inside the run: python examples/demo.py [FOLDER]."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

import glassboost as gb

DATA = os.path.relpath(Path(__file__).with_name("penguins.csv"))
console = Console(highlight=False, markup=False)


def glassboost(*arguments):
    console.print("$ glassboost", *arguments, style="bold", soft_wrap=True)
    status = subprocess.run([sys.executable, "-m", "glassboost", *arguments]).returncode
    if status:
        sys.exit(status)


def train(run):
    arguments = ["train", DATA, "--label", "species", "--drop", "year", "--rounds", "10"]
    arguments += ["--param", "max_depth=3", "--param", "max_bin=8", "--out", run, "--overwrite"]
    glassboost(*arguments)


def heading(text):
    console.print()
    console.rule(Text(text, "bold"), align="left")


def show_cuts(trace):
    heading("The cuts: each number's column became 8 bins of about equal weight")
    sketch, table = trace.get("quantile_sketch"), Table.grid(padding=(0, 2))
    for feature, name in enumerate(trace.schema.names):
        cuts = [f"{cut:g}" for cut in sketch[sketch[:, 0] == feature, 1][:-1]]
        table.add_row(Text(name, "cyan"), " | ".join(trace.schema.categories.get(feature, cuts)))
    console.print(table)


def question(trace, split):
    """The test that sends a row to the right."""
    name = trace.schema.name(split["feature"])
    if split["categories"]:
        return f"{name} is {' or '.join(split['categories'])}"
    if abs(split["threshold"]) == np.finfo(np.float32).max:
        return f"{name} is {'known' if split['default_left'] else 'missing'}"
    return f"{name} >= {split['threshold']:g}"


def show_tree(trace):
    heading("The first tree: is it an Adelie?")
    nodes = trace.get("tree", iteration=0)

    def branch(node, answer):
        label = Text.assemble((answer, "dim"), f"{node['n_rows']} rows: ")
        if node["stop_reason"]:
            label.append(f"{node['leaf_value']:+.2f}", "green" if node["leaf_value"] > 0 else "red")
            return Tree(label.append(f"  stopped by {node['stop_reason']}", "dim"))
        label.append(f"{question(trace, node)}?", "cyan").append(f"  gain {node['gain']:.1f}")
        tree = Tree(label)
        tree.children = [branch(nodes[node["left"]], "no, "), branch(nodes[node["right"]], "yes, ")]
        return tree

    console.print(branch(nodes[0], ""))


def show_rivals(trace):
    heading("The splits that lost at its root")
    candidates = trace.get("best_candidates", iteration=0)
    table = Table.grid(padding=(0, 2))
    for split in candidates[candidates["node"] == 0]:
        verdict = "lost" if split["place"] else "won"
        table.add_row(verdict, Text(question(trace, split), "cyan"), f"gain {split['gain']:.1f}")
    console.print(table)


def show_refusal(trace):
    heading("The best split that a rule refused")
    leaves = [node for node in trace.nodes.to_pylist() if node["stop_reason"] == "min_child_weight"]
    best = max(leaves, key=lambda node: node["gain"])
    leaf = trace.get("node", iteration=best["iteration"], tree=best["tree"], node=best["node"])[()]
    console.print(
        Text.assemble(
            f"In round {best['iteration']}, tree {best['tree']}, node {best['node']}, asking ",
            (question(trace, leaf), "cyan"),
            f" would gain {leaf['gain']:.2f}. Its sides weigh {leaf['left_hess']:.2f} and "
            f"{leaf['right_hess']:.2f}, and min_child_weight is "
            f"{trace.params['min_child_weight']:g}, so the node stayed a leaf.",
        )
    )


def show_findings(trace, run):
    heading("The doctor's findings")
    console.print(str(gb.doctor(trace)), soft_wrap=True)
    heading("All of it, to look at in a browser")
    glassboost("report", run, "--data", DATA, "--out", str(Path(run, "report.html")))


def main():
    run = sys.argv[1] if len(sys.argv) > 1 else "runs/demo"
    train(run)
    trace = gb.open_trace(run)
    for show in (show_cuts, show_tree, show_rivals, show_refusal):
        show(trace)
    heading("Next, after `. .venv/bin/activate`")
    console.print(f"glassboost why {run} --row 0 --data {DATA}", soft_wrap=True)
    console.print(f"glassboost predict {run} {DATA}", soft_wrap=True)
    console.print(f"glassboost export {run} --format csv --out {run}-csv", soft_wrap=True)
    show_findings(trace, run)


if __name__ == "__main__":
    main()
