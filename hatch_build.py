"""Make a platform wheel if `GLASSBOOST_MACHINE_CODE` names a folder of compiled kernels."""

import os
import re
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class MachineCodeHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if not (name := os.environ.get("GLASSBOOST_MACHINE_CODE")):
            return
        folder = Path(self.root, name)
        if not any(folder.glob("*/*.bin")):
            raise FileNotFoundError(f"{folder} has no kernels. Run `glassboost compile --out`.")
        build_data["force_include"][str(folder)] = "glassboost/machine_code"
        build_data["pure_python"] = False
        # Any Python 3 can install it: one that the kernels do not fit compiles its own.
        build_data["tag"] = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())
