"""After any edit of its manifest, a trace either reads well or is refused by a plain error."""

import copy
import json
import shutil
from contextlib import suppress
from functools import reduce
from operator import getitem

import pyarrow as pa
import pytest

import glassboost as gb
from glassboost.cli import main
from glassboost.trace import folder
from tests.stored.release_1 import FIXTURES
from tests.trace import payroll

ABSENT = object()
VALUES = [ABSENT, None, True, -1, 2**31 - 1, 10**30, "x", [], [[]], {}]


class Editor:
    def __init__(self, name, path, source=FIXTURES):
        self.path = shutil.copytree(source / f"trace-{name}", path / "run")
        self.manifest = json.loads((self.path / "manifest.json").read_text())

    def write(self, place, value):
        edited = copy.deepcopy(self.manifest)
        holder = reduce(getitem, place[:-1], edited)
        if value is ABSENT:
            del holder[place[-1]]
        else:
            holder[place[-1]] = value
        (self.path / "manifest.json").write_text(json.dumps(edited))
        return self.path

    def places(self, *place):
        """Yield `place` and every place below it, with only the first entry of each list."""
        yield place
        value = reduce(getitem, place, self.manifest)
        for key in (
            value if isinstance(value, dict) else [0][: isinstance(value, list) and len(value)]
        ):
            yield from self.places(*place, key)


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        *[("frame", (entry,)) for entry in ("level", "state", "error", "origin", "provenance")],
        *[("frame", (entry,)) for entry in ("format_version", "first_iteration", "n_iterations")],
        *[("frame", (entry,)) for entry in ("schema", "eval_names", "intercept", "parts")],
        *[("frame", ("keywords", keyword)) for keyword in ("tree", "worst_rows", "histogram")],
        *[("frame", ("params", name)) for name in ("eta", "num_class", "max_depth", "objective")],
        ("replay", ("details", "replay", "confirmed_rounds")),
        ("replay", ("details", "replay", "drops")),
        ("replay", ("details", "replay", "xgboost_params")),
    ],
)
def test_no_edit_gets_past_the_checks_to_another_error(tmp_path, name, entry):
    editor, n_refused = Editor(name, tmp_path), 0
    for place in editor.places(*entry):
        for value in VALUES:
            try:
                trace = gb.open_trace(editor.write(place, value))
                str(trace), trace.cuts, trace.model
                trace.get("tree", 1), trace.get("worst_rows"), trace.get("histogram", 1)
            except gb.GlassboostError:
                n_refused += 1
                continue
            with suppress(gb.GlassboostError):
                str(gb.doctor(trace)), str(gb.why(trace, iteration=0))
                str(gb.diff(trace, FIXTURES / f"trace-{name}"))
    assert n_refused >= 5


@pytest.mark.parametrize(
    ("place", "value", "named"),
    [
        (("n_iterations",), 10**30, "n_iterations"),
        (("n_iterations",), 2**31 - 1, "n_iterations"),
        (("n_iterations",), 2, "n_iterations"),
        (("first_iteration",), 7, "first_iteration"),
        (("schema", "n_columns"), 10**12, "schema.n_columns"),
        (("schema", "n_columns"), 10**8, "schema.n_columns"),
        (("params", "objective"), ABSENT, "params.objective"),
        (("params", "num_class"), 2**31 - 1, "params.num_class"),
        (("params", "num_parallel_tree"), 2**31 - 1, "params.num_parallel_tree"),
        (("params", "eta"), -1, "params.eta"),
        (("parts", "nodes"), ABSENT, "parts"),
        (("parts", "nodes"), 10**30, "parts.nodes"),
        (("keywords", "tree"), ABSENT, "keywords"),
        (("keywords", "tree", "dtype"), "<U999999999", "keywords.tree.dtype"),
        (("eval_names",), [], "eval_names"),
    ],
)
def test_every_reader_names_the_edited_entry(tmp_path, capsys, place, value, named):
    path = Editor("sparse", tmp_path).write(place, value)
    with pytest.raises(gb.GlassboostError, match=f"manifest.json is damaged: .*'{named}'"):
        gb.open_trace(path)
    out = ["--out", tmp_path / "out"]
    why, export = ["why", "--round", 0], ["export", "--format", "csv", *out]
    for command in (["doctor"], why, ["diff", path], ["report", *out], export):
        with pytest.raises(SystemExit, match="2"):
            main([command[0], str(path), *map(str, command[1:])])
        assert f"'{named}'" in capsys.readouterr().err


def test_a_model_of_other_columns_is_refused_before_a_kernel_sees_it(tmp_path):
    path = Editor("replay", tmp_path).path
    shutil.copy(FIXTURES / "trace-command" / "model.json", path)
    with pytest.raises(gb.GlassboostError, match="other columns or outputs"):
        _ = gb.open_trace(path).model


@pytest.mark.parametrize("name", ["rounds", "datasets", "nodes"])
@pytest.mark.parametrize("change", ["lacks a column", "has text", "has no row"])
def test_a_part_that_another_program_rewrote_is_refused(tmp_path, name, change):
    editor = Editor("sparse", tmp_path)
    path = editor.write(("checksums",), ABSENT)
    table = gb.open_trace(path).table(name)
    column = table.column_names[1]
    changed = {
        "lacks a column": lambda: table.drop_columns(column),
        "has text": lambda: table.set_column(1, column, table[column].cast(pa.string())),
        "has no row": lambda: table[:0],
    }[change]()
    shutil.rmtree(path / name)
    (path / name).mkdir()
    editor.manifest["parts"][name] = 1
    editor.write(("checksums",), ABSENT)
    part, content = folder.encode_part(name, 0, changed)
    (path / part).write_bytes(content)

    with pytest.raises(gb.GlassboostError, match=f"{name}-000000.* is damaged"):
        gb.open_trace(path).table(name)


def test_no_edit_of_a_private_traces_own_entries_gets_past_the_checks(tmp_path):
    payroll.record(tmp_path / "trace-private")
    editor = Editor("private", tmp_path, tmp_path)
    for entry in ("private", "intercept", "level", "format_version"):
        for place in editor.places(entry):
            for value in VALUES:
                with suppress(gb.GlassboostError):
                    trace = gb.open_trace(editor.write(place, value))
                    assert (place, value) in [
                        (("private", "withheld_sets"), []),
                        (("private", "withheld_sets", 0), ABSENT),
                        *[(("private", "withheld_sets", 0), name) for name in (None, "x")],
                        *[(("private", "intercept_digest"), text) for text in (None, "x")],
                        (("private", "attributes"), {}),
                        (("intercept", 0), None),
                    ]
                    str(gb.doctor(trace)), str(gb.diff(trace, tmp_path / "trace-private"))
