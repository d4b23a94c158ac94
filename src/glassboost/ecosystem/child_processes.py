"""Have the processes of multiprocessing and joblib call a function before their work.

The call travels with what a parent sends to a new worker. An environment variable would be
simpler, but would also reach unrelated programs that this one starts. A forked child needs nothing.
"""

import importlib
import multiprocessing
import sys
from collections.abc import Callable
from multiprocessing import spawn
from typing import Any

# Where a reusable pool remembers its settings. If they differ at its next use, it starts anew.
_POOL_SETTINGS = {
    "joblib.executor": "_executor_args",
    "joblib.externals.loky.reusable_executor": "_executor_kwargs",
    "loky.reusable_executor": "_executor_kwargs",
}


class _Call:
    """Unpickling this makes the call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._function, self._args = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, self._args


def _inheritable(function: Callable[[], None]) -> _Call:
    """Return a call of `function` that unpickles as itself, and so reaches grandchildren too."""
    return _Call(_call_and_pass_on, function)


def _call_and_pass_on(function: Callable[[], None]) -> _Call:
    function()
    return _inheritable(function)


def call_at_start(function: Callable[[], None], key: str = "glassboost") -> None:
    """Functions with different keys are all called, in the order in which they were given."""
    prepare = spawn.get_preparation_data

    def prepare_with_call(name: str) -> dict[str, Any]:
        """A child reads this before it imports the main script, which may import xgboost."""
        data = prepare(name)
        set_path = _Call(setattr, _Call(importlib.import_module, "sys"), "path", data["sys_path"])
        return data | {key: [set_path, _Call(function)]}

    spawn.get_preparation_data = prepare_with_call
    # joblib's loky prepares its children by itself. Every kind of child gets a copy of `_config`.
    process: Any = multiprocessing.current_process()
    process._config[key] = _inheritable(function)
    for module, settings in _POOL_SETTINGS.items():
        if sys.modules.get(module):
            setattr(sys.modules[module], settings, {key: "restart"})
