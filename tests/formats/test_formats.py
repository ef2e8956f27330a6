"""kernels/formats against numpy and the gguf package. The reference backend shares this code with
the backends that it judges, so a fault here would escape the op cases."""

import subprocess

import gguf
import numpy as np
import pytest

from tests.support.daemon import BUILD

TOOL = BUILD / "tests/tools/format_convert"
QUANTISED = ["Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q5_K", "Q6_K"]
TYPES = gguf.GGMLQuantizationType


def convert(action, name, array, dtype):
    command = [TOOL, action, str(TYPES[name].value)]
    return np.frombuffer(subprocess.check_output(command, input=array.tobytes()), dtype)


def random_blocks(name):
    """Any bytes are a block, though some have a scale that is not finite."""
    block_bytes = gguf.GGML_QUANT_SIZES[TYPES[name]][1]
    blocks = np.random.default_rng(1).integers(0, 256, (2000, block_bytes), np.uint8)
    blocks[0], blocks[1] = 0, 255
    return blocks


def dequantize(name, array):
    with np.errstate(invalid="ignore"):
        return gguf.dequantize(array.view(np.uint8), TYPES[name]).ravel()


def assert_same_floats(got, expected):
    np.testing.assert_array_equal(got, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("name", ["F32", *QUANTISED])
def test_blocks_decode_as_in_gguf(name):
    blocks = random_blocks(name)
    got = convert("decode", name, blocks, np.float32)
    np.testing.assert_array_equal(got, dequantize(name, blocks))


@pytest.mark.parametrize("name", QUANTISED)
def test_pack_undoes_unpack(name):
    blocks = random_blocks(name)
    np.testing.assert_array_equal(convert("repack", name, blocks, np.uint8), blocks.ravel())


@pytest.mark.parametrize("name", ["F16", "BF16"])
def test_every_half_widens(name):
    halves = np.arange(1 << 16, dtype=np.uint16)
    assert_same_floats(convert("decode", name, halves, np.float32), dequantize(name, halves))


@pytest.mark.parametrize("name", ["F16", "BF16"])
def test_narrowing_at_every_boundary(name):
    """Every half and every midpoint between two is a float whose low 12 bits are 0. So these,
    with the floats on either side, hold both ends of each range that rounds to one half."""
    exact = np.arange(1 << 20, dtype=np.uint32) << 12
    floats = np.concatenate([exact - 1, exact, exact + 1]).view(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        expected = gguf.quantize(floats, TYPES[name])
    got = convert("narrow", name, floats, np.uint16)
    assert_same_floats(dequantize(name, got), dequantize(name, expected))
