"""What to install for each optional feature.

glassboost is not on PyPI, so the advice names the packages of an extra, never the extra itself.
"""

# As a shell takes them. A test compares these with the extras in pyproject.toml.
EXTRAS = {
    "sklearn": "scikit-learn",
    "dask": 'scikit-learn "dask[array,dataframe,distributed]"',
    "spark": "scikit-learn cryptography pandas pyspark",
    "opencl": "pyopencl",
    "cuda": 'cupy-cuda13x "cuda-bindings==13.*" "nvidia-cuda-nvrtc==13.*"',
    "cuda12": 'cupy-cuda12x "cuda-bindings==12.*" nvidia-cuda-nvrtc-cu12',
    "plot": "graphviz matplotlib",
}


def install_command(extra: str) -> str:
    return f"pip install {EXTRAS[extra]}"
