"""The assertion and the pytest fixture, used as a project would use them."""

import subprocess
import sys

import pytest

import glassboost as gb
from glassboost.testing.baselines import TrainingBaseline
from tests.diff.planted import record

USERS_TEST = """
import pytest

@pytest.mark.parametrize("kind", ["a/b"])
def test_model(training_baseline, kind):
    training_baseline.check({run!r})
"""


def run_pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def test_the_assertion_fails_with_the_explanation(tmp_path):
    a, b = record(tmp_path / "a"), record(tmp_path / "b", eta=0.1)

    gb.testing.assert_same_training(a.path, a)
    with pytest.raises(AssertionError) as failure:
        gb.testing.assert_same_training(a, b)

    assert str(gb.diff(a, b)) in str(failure.value)


def test_the_fixture_stores_a_baseline_holds_runs_to_it_and_renews_it_on_request(tmp_path):
    def tried(run, *arguments):
        (tmp_path / "test_user.py").write_text(USERS_TEST.format(run=str(run.path)))
        return run_pytest(tmp_path, *arguments)

    old, new = record(tmp_path / "old"), record(tmp_path / "new", eta=0.1)

    assert "There was no baseline" in tried(old).stdout
    (baseline,) = (tmp_path / "baselines" / "test_user").iterdir()
    changed = tried(new)
    assert changed.returncode == 1 and "is 0.1, not 0.3" in changed.stdout
    assert gb.diff(baseline, old).first is None
    assert tried(new, "--glassboost-update").returncode == 0
    assert gb.diff(baseline, new).first is None


def test_the_plugin_costs_other_projects_no_heavy_import(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert 'glassboost.testing.plugin' in sys.modules\n"
        "    assert not {'numba', 'pyarrow', 'glassboost.events'} & set(sys.modules)\n"
    )

    assert run_pytest(tmp_path).returncode == 0


def test_misuse_of_the_fixture_is_refused(tmp_path):
    baseline, run = TrainingBaseline(tmp_path / "home", "t", tmp_path, True), record(tmp_path / "a")

    with pytest.raises(gb.GlassboostError, match="No run was recorded"), baseline.record():
        pass
    baseline.check(run)
    with pytest.raises(gb.GlassboostError, match="its own `name`"):
        baseline.check(run)
    assert len({baseline.path(name) for name in ("a/b", "a_b", "A_b", "../..")}) == 4
    assert baseline.path("../..").parent == tmp_path / "home"
