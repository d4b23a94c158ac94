"""NVRTC needs no card, so the kernels are compiled for CUDA wherever the tests run."""

import re
from importlib.metadata import version
from importlib.util import find_spec

import pytest

import glassboost as gb
from glassboost.grow.gpu import cuda, source
from tests.datasets import require

SIZES = source.LocalSizes.within(96 * 1024, cuda.CudaDevice.most_threads)


@pytest.fixture(autouse=True)
def nvrtc():
    require(find_spec("cuda"), "needs cuda-bindings and nvidia-cuda-nvrtc")


def compiled_kernels(architecture):
    binary = cuda.binary_for(architecture, SIZES)
    return {name.decode() for name in re.findall(rb"\.text\.(\w+)\0", binary)}


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_kernel_compiles(architecture):
    assert compiled_kernels(architecture) == set(source.group_sizes(SIZES))


@pytest.mark.versions
def test_a_v100_gets_every_kernel_from_cuda_12_and_advice_from_cuda_13():
    if version("cuda-bindings").startswith("12."):
        assert compiled_kernels("sm_70") == set(source.group_sizes(SIZES))
    else:
        with pytest.raises(gb.GlassboostError, match=r"support sm_70.*pip install cupy-cuda12x"):
            compiled_kernels("sm_70")


@pytest.mark.versions
def test_cupy_lists_cards_or_says_that_no_driver_offers_one():
    pytest.importorskip("cupy", reason="needs CuPy, which `make floors` has")
    try:
        assert all(card.name.startswith("cuda:") and card.n_cores for card in cuda.find())
    except gb.GlassboostError as error:
        assert str(error).startswith("No NVIDIA driver offers a device")


def test_no_instruction_fuses_flushes_or_approximates():
    assembly = cuda.compile_for("sm_90", SIZES, "PTX").decode()
    on_floats = set(re.findall(r"^\s*([a-z][\w.]*\.f(?:32|64))\b", assembly, re.M))
    assert {"div.rn.f32", "sqrt.rn.f32", "mul.rn.f64", "add.rn.f32"} <= on_floats
    # The assembler may still fuse an addition or a multiplication that names no rounding.
    loose = r"fma|mad|ftz|approx|full|^(add|sub|mul)\.f"
    assert [name for name in on_floats if re.search(loose, name)] == []


def test_a_binary_is_compiled_again_only_for_another_card_or_source(monkeypatch):
    expected = cuda.binary_for("sm_90", SIZES)
    monkeypatch.setattr(cuda, "compile_for", lambda *_: pytest.fail("compiled"))
    assert cuda.binary_for("sm_90", SIZES) == expected
    for other in ("sm_12", SIZES), ("sm_90", SIZES._replace(slots=7)):
        with pytest.raises(pytest.fail.Exception, match="compiled"):
            cuda.binary_for(*other)


def test_a_card_that_nvrtc_does_not_know_is_named():
    with pytest.raises(gb.GlassboostError, match=r"cannot compile the kernels for sm_11: .*arch"):
        cuda.compile_for("sm_11", SIZES)
