"""The patch reaches the processes that work for a program."""

import json
import subprocess
import sys
import time

import pytest

TASKS = """
import joblib

def library(*_):
    import xgboost
    return xgboost.Booster.__module__.partition(".")[0]

def library_of_a_grandchild(results):
    results.put(joblib.Parallel(2)([joblib.delayed(library)()])[0])
    joblib.externals.loky.get_reusable_executor().shutdown()
"""


@pytest.fixture(autouse=True)
def tasks(tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)


def test_joblibs_pool_is_patched_although_it_had_started_with_real_xgboost(run):
    printed = run("""
        from joblib import Parallel, delayed
        import glassboost as gb
        from tasks import library

        print(*Parallel(2)(delayed(library)() for _ in range(2)))
        gb.patch_xgboost()
        print(*Parallel(2)(delayed(library)() for _ in range(2)))
        """)
    assert printed.split() == ["xgboost"] * 2 + ["glassboost"] * 2


def test_each_start_method_patches_a_child_before_it_imports_the_script(
    run, tmp_path, python_without_xgboost
):
    (tmp_path / "unchanged.py").write_text("""
import multiprocessing
import xgboost
import tasks

if __name__ == "__main__":
    for method in ("fork", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply(tasks.library))
    spawning = multiprocessing.get_context("spawn")
    results = spawning.Queue()
    child = spawning.Process(target=tasks.library_of_a_grandchild, args=[results])
    child.start()
    print(results.get(timeout=300))
    child.join()
""")
    launcher = """
        import runpy
        import glassboost as gb

        gb.patch_xgboost()
        runpy.run_path("unchanged.py", run_name="__main__")
        """
    assert run(launcher, python_without_xgboost).split() == ["glassboost"] * 3


def test_a_local_dask_cluster_trains_through_xgboost_dask(run, python_without_xgboost):
    program = """
        if __name__ == "__main__":
            import glassboost as gb

            gb.patch_xgboost()
            import dask.array as da, numpy as np, xgboost.dask
            from distributed import Client
            from tasks import library

            X = np.random.default_rng(0).normal(size=(200, 3))
            with Client(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
                print(client.submit(library).result())
                parts = da.from_array(X, chunks=(100, 3))
                model = xgboost.dask.DaskXGBRegressor(n_estimators=2).fit(parts, parts[:, 0])
            alone = xgboost.XGBRegressor(n_estimators=2).fit(X, X[:, 0])
            assert model.get_booster().get_dump() == alone.get_booster().get_dump()
        """
    assert run(program, python_without_xgboost).split() == ["glassboost"]


@pytest.fixture
def separate_cluster(tmp_path, environment):
    """A scheduler and a worker that know nothing of the patch. Yields the scheduler's address."""
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", "scheduler.json"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    options = {"cwd": tmp_path, "env": environment, "stderr": subprocess.DEVNULL}
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *command, *shared], **options)
        for command in (["scheduler", "--port", "0"], ["worker", "--nthreads", "1"])
    ]
    try:
        file = tmp_path / "scheduler.json"
        while not (file.exists() and file.read_text().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.1)
        yield json.loads(file.read_text())["address"]
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()


def test_separate_dask_workers_are_patched_while_a_client_is_connected(run, separate_cluster):
    printed = run(f"""
        import time
        from distributed import Client
        import glassboost as gb
        from tasks import library

        def plugins(dask_scheduler):
            return [name for name in dask_scheduler.worker_plugins if "glassboost" in name]

        earlier = Client({separate_cluster!r})
        earlier.wait_for_workers(1, timeout=300)
        print(*earlier.run(library).values())
        try:
            gb.patch_xgboost()
        except gb.GlassboostError as error:
            print("restart" if "client.restart()" in str(error) else error)
        earlier.restart()
        print(earlier.submit(library).result())

        with Client({separate_cluster!r}) as later:
            earlier.close()
            deadline = time.monotonic() + 60
            while len(later.run_on_scheduler(plugins)) > 1 and time.monotonic() < deadline:
                time.sleep(0.1)
            assert later.run_on_scheduler(plugins) == [f"glassboost-patch-{{later.id}}"]
            later.restart()
            print(later.submit(library).result())
        """)
    assert printed.split() == ["xgboost", "restart", "glassboost", "glassboost"]
