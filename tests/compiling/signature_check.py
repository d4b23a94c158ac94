"""A run of the whole suite fails if it calls a kernel that `glassboost compile` does not build.

Every process that the tests start logs its calls. With `--update-signatures` they are added to
`signatures.txt`, and a whole run that passes also removes the lines that nothing called.
"""

import inspect
import os
import tempfile
from pathlib import Path

import pytest


class SignatureCheck:
    def __init__(self, config):
        self.config, self.report = config, []
        self.folder = tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name, "calls.txt")
        self.log.touch()
        os.environ["GLASSBOOST_SIGNATURE_LOG"] = str(self.log)

    @property
    def is_whole_run(self):
        options = self.config.option
        narrowed = options.quick or options.keyword or options.markexpr or options.collectonly
        narrowed = narrowed or options.deselect or options.ignore or getattr(options, "lf", False)
        return self.config.args_source == pytest.Config.ArgsSource.TESTPATHS and not narrowed

    def pytest_sessionfinish(self, session):
        if not (self.is_whole_run or self.config.option.update_signatures):
            return  # The catalog needs every dependency, and `make gpu` runs without some.
        calls = sorted(set(self.log.read_text().splitlines()))
        from glassboost.compiling.catalog import SIGNATURES_FILE

        lines = SIGNATURES_FILE.read_text().splitlines()
        listed, (called, unreadable) = usable(lines)[0], usable(calls)
        missing = [line for call, line in called.items() if call not in listed]
        if self.config.option.update_signatures:
            replace = self.is_whole_run and session.exitstatus == pytest.ExitCode.OK
            changed = {name for name, _ in called.keys() - listed.keys()}
            kept = [
                line
                for call, line in listed.items()
                if call in called or (not replace and (call[0] not in changed or compiles(*call)))
            ]
            SIGNATURES_FILE.write_text("".join(f"{line}\n" for line in sorted(kept + missing)))
            missing = []
        self.report = missing + unreadable
        if self.report and self.is_whole_run and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        if self.report:
            terminalreporter.section("kernel calls that `glassboost compile` does not cover")
            terminalreporter.line("\n".join(self.report))
            terminalreporter.line("To list them, run these tests with --update-signatures.")

    def pytest_unconfigure(self):
        del os.environ["GLASSBOOST_SIGNATURE_LOG"]
        self.folder.cleanup()


def compiles(name, signature):
    """A kernel with a new signature may have been rewritten, so that its old ones do not fit."""
    from numba.core.errors import NumbaError

    from glassboost.compiling.catalog import all_code
    from glassboost.foundation.compiler.levels import host_level

    code = next(code for code in all_code() if code.name == name)
    try:
        code.add_to_cache(signature, host_level())
    except (NumbaError, TypeError):
        return False
    return True


def usable(lines):
    """Return {(kernel, signature): line} of the lines that fit a kernel, and the other lines."""
    from glassboost.compiling.catalog import all_code
    from glassboost.foundation.compiler.declarations import read_declaration
    from glassboost.foundation.compiler.machine_code import KernelCode

    kernels = {code.name: code.function for code in all_code() if isinstance(code, KernelCode)}
    fitting, others = {}, []
    for line in lines:
        try:
            name, signature = read_declaration(line)
            inspect.signature(kernels[name]).bind(*signature)
        except (AttributeError, ImportError, KeyError, TypeError, SyntaxError):
            others.append(line)
        else:
            fitting[name, signature] = line
    return fitting, others
