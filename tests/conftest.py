"""`pytest --quick` runs a sample of the suite: the first case of the first tests in each file."""

import os
from collections import defaultdict
from pathlib import Path

from tests.compiling.signature_check import SignatureCheck

# The OpenMP threads of XGBoost, LightGBM and scikit-learn would spin while they wait for a thread
# that has lost its CPU to another test process. That doubles the time of tests that use them.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

QUICK_TESTS_PER_FILE = 2
# Even one test of these takes seconds, for new processes, a JVM, a browser or a GPU compiler.
SLOW_FILES = (
    "cluster/test_command.py",
    "cluster/test_dask_estimators.py",
    "cluster/test_dask_faults.py",
    "cluster/test_namespaces.py",
    "cluster/test_spark.py",
    "cluster/test_spark_cluster.py",
    "compiling/test_compile.py",
    "devices/test_cuda_build.py",
    "devices/test_real_data.py",
    "diff/test_baselines.py",
    "ecosystem/test_patch.py",
    "ecosystem/test_tools.py",
    "ecosystem/test_worker_processes.py",
    "foundation/test_kernel.py",
    "report/test_browsing.py",
    "report/test_comparison.py",
    "report/test_learned.py",
    "report/test_node_charts.py",
    "report/test_page.py",
    "report/test_whole_page.py",
    "test_docs.py",
    "test_install.py",
    "test_strain.py",
    "test_zip.py",
    "trace/test_durability.py",
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run a few tests of each file")
    parser.addoption(
        "--update-signatures",
        action="store_true",
        help="list this run's kernel calls for `compile`",
    )


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # Workers of pytest-xdist inherit the log.
        config.pluginmanager.register(SignatureCheck(config))


def pytest_ignore_collect(collection_path, config):
    if config.getoption("markexpr") == "versions":
        # The other files and folders import libraries that those environments lack.
        is_folder = collection_path.is_dir()
        files = collection_path.rglob("test_*.py") if is_folder else [collection_path]
        return None if any(b"mark.versions" in path.read_bytes() for path in files) else True
    slow = [Path(__file__).parent / name for name in SLOW_FILES]
    return True if config.getoption("quick") and collection_path in slow else None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    first_cases = defaultdict(dict)
    for item in items:
        first_cases[item.path].setdefault(item.originalname, item)
    chosen = {
        item for cases in first_cases.values() for item in [*cases.values()][:QUICK_TESTS_PER_FILE]
    }
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]
