"""What shows only in a process of its own: imports, pipes and signals."""

import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

import glassboost as gb
from tests.datasets import ROOT

COMMAND = [sys.executable, "-m", "glassboost"]


@pytest.mark.parametrize(
    ("line", "status"), [("train --help", 0), ("train p.csv --label sex --out run", 2)]
)
def test_help_and_a_bad_file_do_not_load_numba(penguins, line, status):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *line.split()]
    result = subprocess.run(command, capture_output=True, text=True)

    assert result.returncode == status
    assert "glassboost.cli" in result.stderr
    assert " numba" not in result.stderr


def test_predict_reads_standard_input_and_ends_quietly_at_a_closed_pipe(cli, penguins):
    cli("train p.csv --label species --out run --rounds 2")
    with subprocess.Popen(
        [*COMMAND, "predict", "run", "-"], stdin=PIPE, stdout=PIPE, stderr=PIPE
    ) as process:
        process.stdout.close()
        process.stdin.write(Path("p.csv").read_bytes())
        process.stdin.close()

        assert [line for line in process.stderr if b"compiling" not in line] == []
    assert process.returncode == 141


def test_ctrl_c_ends_quietly_and_leaves_a_run_that_predicts(cli, penguins):
    line = "train p.csv --label species --out run --rounds 10000000 --param nthread=1"
    with subprocess.Popen(
        [*COMMAND, *line.split()],
        stderr=PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not list(Path("run").glob("nodes/*.parquet")):
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.1)
        process.send_signal(signal.SIGINT)

        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert not gb.open_trace("run").complete
    assert set(cli("predict run p.csv").frame.prediction) == set(penguins.species)


def test_the_demo_shows_the_inside_of_its_run(tmp_path):
    demo = [sys.executable, ROOT / "examples" / "demo.py", tmp_path]
    shown = subprocess.run(demo, capture_output=True, text=True, check=True).stdout

    root = gb.open_trace(tmp_path).nodes.to_pylist()[0]
    assert f"gain {root['gain']:.1f}" in shown
    assert "stopped by" in shown
    assert str(gb.doctor(tmp_path)) in shown
    assert shown.endswith(f"Report: {tmp_path / 'report.html'}\n")
    assert (tmp_path / "report.html").is_file()
