"""Each Ascend format against a NumPy statement of its definition."""

import json
import math

import fractile
import ml_dtypes
import numpy as np
import pytest

NUMPY_DTYPES = [
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "bool",
]
ML_DTYPES = [
    "bfloat16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn",
    "int4",
    "uint4",
    "int2",
    "uint2",
]
DTYPES = [np.dtype(name) for name in NUMPY_DTYPES] + [np.dtype(getattr(ml_dtypes, name)) for name in ML_DTYPES]


def c0_of(dtype):
    return 64 if dtype.name in ("int4", "uint4") else 32 if dtype.itemsize == 1 else 16


def padded(x, axis, multiple):
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, -x.shape[axis] % multiple)
    return np.pad(x, widths)


def blocked(x, axis, block):
    """Splits an axis into a count of blocks and a block."""
    axis %= x.ndim
    x = padded(x, axis, block)
    return x.reshape(*x.shape[:axis], x.shape[axis] // block, block, *x.shape[axis + 1 :])


def nc1hwc0(x, c0):
    return blocked(x, 1, c0).transpose(0, 1, 3, 4, 2)


def fractal_nz(x, c0):
    return np.moveaxis(blocked(blocked(x, -1, c0), -3, 16), -2, -4)


def fractal_z_3d(x, c0, groups=1):
    outputs, inputs = x.shape[0] // groups, x.shape[1]
    pack = min(groups, math.lcm(c0 // math.gcd(inputs, c0), 16 // math.gcd(outputs, 16)))
    diagonals = np.zeros((-(-groups // pack), pack * outputs, pack * inputs, *x.shape[2:]), x.dtype)
    for g, group in enumerate(np.split(x, groups)):
        n, c = g % pack * outputs, g % pack * inputs
        diagonals[g // pack, n : n + outputs, c : c + inputs] = group
    # From [packs, N1, 16, C1, C0, D, H, W].
    tiles = blocked(blocked(diagonals, 2, c0), 1, 16).transpose(0, 5, 3, 6, 7, 1, 2, 4)
    return tiles.reshape(-1, *tiles.shape[5:])


def c1hwncoc0(x, c0):
    lines = blocked(x, 1, c0).transpose(1, 3, 4, 0, 2)
    return lines[..., None] * np.eye(c0, dtype=x.dtype)


def padded_gates(x, c0, hidden_size):
    gates = padded(x.reshape(*x.shape[:-1], -1, hidden_size), -1, c0)
    return gates.reshape(*x.shape[:-1], -1)


def fractal_zn_rnn(x, c0, input_size, hidden_size):
    parts = np.split(x, [input_size]) if len(x) == input_size + hidden_size else [x]
    rows = np.concatenate([padded(part, 0, 16) for part in parts])
    return blocked(blocked(padded_gates(rows, c0, hidden_size), 1, 16), 0, 16).transpose(0, 2, 3, 1)


DEFINITIONS = {
    "ND": lambda x, c0: x,
    "NCHW": lambda x, c0: x,
    "NHWC": lambda x, c0: x.transpose(0, 2, 3, 1),
    "HWCN": lambda x, c0: x.transpose(2, 3, 1, 0),
    "NC1HWC0": nc1hwc0,
    "NC1HWC0_C04": lambda x, c0: nc1hwc0(x, 4),
    "NDC1HWC0": lambda x, c0: blocked(x, 1, c0).transpose(0, 3, 1, 4, 5, 2),
    "FRACTAL_Z": lambda x, c0, groups=1: fractal_z_3d(x[:, :, None], c0, groups),
    "FRACTAL_Z_3D": fractal_z_3d,
    "FRACTAL_Z_C04": lambda x, c0: fractal_nz(padded(x, 1, 4).transpose(0, 2, 3, 1).reshape(len(x), -1), c0),
    "FRACTAL_NZ": fractal_nz,
    "C1HWNCoC0": c1hwncoc0,
    "ND_RNN_BIAS": padded_gates,
    "FRACTAL_ZN_RNN": fractal_zn_rnn,
}


def random_case(name, rng):
    """A shape and the format's options."""
    n, c, d, h, w = (int(rng.integers(1, most + 1)) for most in (35, 70, 3, 5, 5))
    if name == "FRACTAL_NZ":
        return (*(d, h)[: rng.integers(3)], n, c), {}
    if name == "ND_RNN_BIAS":
        return (*(h,)[: rng.integers(2)], d * c), {"hidden_size": c}
    if name == "FRACTAL_ZN_RNN":
        return (int(rng.choice([n, c, n + c])), d * c), {"input_size": n, "hidden_size": c}
    options = {}
    if name in ("FRACTAL_Z", "FRACTAL_Z_3D") and rng.integers(2):
        options["groups"] = int(rng.integers(2, 40))
        n, c = options["groups"] * int(rng.integers(1, 9)), int(rng.integers(1, 9))
    if name == "FRACTAL_Z_C04":
        c = c % 4 + 1
    return ((n, c, d, h, w) if name in ("NDC1HWC0", "FRACTAL_Z_3D") else (n, c, h, w)), options


def random_bits(shape, dtype, rng):
    """Any pattern that is an element of the dtype, NaNs too, as unsigned integers."""
    width = 1 if dtype.kind == "b" else dtype.itemsize * 8
    width = next((bits for bits in (2, 4) if f"int{bits}" in dtype.name or f"float{bits}_" in dtype.name), width)
    return rng.integers(0, 2**width, shape, dtype=f"u{dtype.itemsize}")


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", DEFINITIONS)
def test_format_matches_its_definition_and_round_trips(name):
    rng = np.random.default_rng(1)
    for dtype in DTYPES * 4:
        if name == "FRACTAL_ZN_RNN" and dtype.itemsize == 1:
            continue
        shape, options = random_case(name, rng)
        bits = random_bits(shape, dtype, rng)
        stored = fractile.to_format(bits.view(dtype), name, **options)
        assert_same_bits(stored, np.ascontiguousarray(DEFINITIONS[name](bits, c0_of(dtype), **options)).view(dtype))
        assert_same_bits(fractile.from_format(stored, name, shape=shape, **options), bits.view(dtype))


@pytest.mark.parametrize("name", DEFINITIONS)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int16])
def test_cast_on_the_way(name, dtype):
    rng = np.random.default_rng(2)
    shape, options = random_case(name, rng)
    x = rng.uniform(-100, 100, shape).astype(np.float32)
    stored = fractile.to_format(x, name, dtype=dtype, **options)
    assert_same_bits(stored, fractile.to_format(x.astype(dtype), name, **options))
    back = fractile.from_format(stored, name, shape=shape, dtype=np.float32, **options)
    assert_same_bits(back, x.astype(dtype).astype(np.float32))


def test_c0_follows_the_stored_dtype_unless_given():
    x = np.ones((1, 3, 2, 2), np.float32)
    assert fractile.to_format(x, "NC1HWC0", dtype="int8").shape == (1, 1, 2, 2, 32)
    assert_same_bits(fractile.to_format(x, "NC1HWC0", c0=8), nc1hwc0(x, 8))


@pytest.mark.parametrize(
    ("shape", "options", "expanded"),
    [
        ((), {}, (1, 1, 1, 1)),
        ((20,), {}, (1, 20, 1, 1)),
        ((20, 3), {}, (1, 20, 3, 1)),
        ((20, 3, 2), {}, (1, 20, 3, 2)),
        ((20, 3), {"reshape_type": "NC"}, (20, 3, 1, 1)),
        ((20, 3, 2), {"reshape_type": "NC"}, (1, 20, 3, 2)),
    ],
)
def test_lower_ranks_are_expanded(shape, options, expanded):
    x = np.arange(1, math.prod(shape) + 1, dtype=np.float16).reshape(shape)
    stored = fractile.to_format(x, "NC1HWC0", **options)
    assert_same_bits(stored, nc1hwc0(x.reshape(expanded), 16))
    assert_same_bits(fractile.from_format(stored, "NC1HWC0", shape=shape, **options), x)


def test_strided_empty_and_flat_arrays():
    x = np.arange(2 * 40 * 3 * 6, dtype=np.float32).reshape(2, 40, 3, 6)[:, ::-2, :, 1:]
    assert_same_bits(fractile.to_format(x, "NC1HWC0"), nc1hwc0(x, 16))
    assert_same_bits(fractile.from_format(nc1hwc0(x, 16).ravel(), "NC1HWC0", shape=x.shape), x)
    assert fractile.to_format(x[:0], "NC1HWC0").shape == (0, 2, 3, 5, 16)


X = np.zeros((6, 5, 2, 2), np.float16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fractile.to_format(X, "NC2HWC0"), r'unknown format "NC2HWC0".*FRACTAL_NZ'),
        (lambda: fractile.to_format(X, "FRACTAL_ZN_LSTM"), "not published"),
        (lambda: fractile.to_format(X, "FRACTAL_Z", groups=4), "groups"),
        (lambda: fractile.to_format(X, "FRACTAL_Z_C04"), "FRACTAL_Z_C04"),
        (lambda: fractile.to_format(X, "NC1HWC0", groups=2), "NC1HWC0 takes no groups"),
        (lambda: fractile.to_format(X[None], "NC1HWC0"), "NC1HWC0"),
        (lambda: fractile.to_format(X, "NC1HWC0", reshape_type="CN"), "reshape_type"),
        (lambda: fractile.to_format(X, "ND_RNN_BIAS"), "hidden_size"),
        (
            lambda: fractile.to_format(X[0, 0], "FRACTAL_ZN_RNN", dtype="int8", input_size=2, hidden_size=2),
            "only for C0 = 16",
        ),
        (lambda: fractile.from_format(X, "NC1HWC0", shape=(6, 5, 2, 2)), r"\[6,1,2,2,16\].*\[6,5,2,2\]"),
        (lambda: fractile.from_format(X, "NC1HWC0", shape=(6, -5, 2, 2)), "-5"),
        (lambda: fractile.from_format(X, "NC1HWC0", shape=(2**40,) * 4), "limit|overflow|large"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(fractile.Error, match=message):
        call()


def test_command_round_trips_through_a_raw_file(command, tmp_path):
    x = np.random.default_rng(3).standard_normal((2, 19, 3, 4)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    done = command("convert", tmp_path / "x.npy", tmp_path / "x.bin", "--to", "NC1HWC0", "--dtype", "float16", "--json")
    assert json.loads(done.stdout) == {"dtype": "float16", "shape": [2, 2, 3, 4, 16]}
    assert (tmp_path / "x.bin").read_bytes() == nc1hwc0(x.astype(np.float16), 16).tobytes()
    back = ["convert", tmp_path / "x.bin", tmp_path / "y.npy", "--from", "NC1HWC0", "--shape", "2x19x3x4"]
    command(*back, "--to", "NCHW", "--dtype", "float16")
    assert_same_bits(np.load(tmp_path / "y.npy"), x.astype(np.float16))
    command(*back, "--from-dtype", "float16", "--dtype", "float32")
    assert_same_bits(np.load(tmp_path / "y.npy"), x.astype(np.float16).astype(np.float32))


@pytest.mark.parametrize("source", ["NCHW", "NHWC", "HWCN"])
def test_command_gives_each_format_its_options(command, tmp_path, source):
    w = np.arange(12 * 5 * 3 * 2, dtype=np.int16).reshape(12, 5, 3, 2)
    np.save(tmp_path / "w.npy", DEFINITIONS[source](w, 16))
    command("convert", tmp_path / "w.npy", tmp_path / "w.npy", "--from", source, "--to", "FracZ", "--groups", 4)
    assert_same_bits(np.load(tmp_path / "w.npy"), DEFINITIONS["FRACTAL_Z"](w, 16, groups=4))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("x.bin", "--from NC1HWC0 --shape 6x5x2x2 --dtype float16", "takes 768 bytes, and the file has 240"),
        ("x.bin", "--shape 6x5x2x2", "needs a shape and a dtype"),
        ("x.npy", "--from NC1HWC0", "shape"),
        ("x.npy", "--shape 5x6x2x2", "the data has shape [6,5,2,2]"),
        ("x.npy", "--shape 5by6", "expected a shape"),
        ("x.npy", "--to NZ", 'unknown format "NZ"'),
        ("x.npy", "--to NC1HWC0 --groups 2", "NC1HWC0 takes no groups"),
        ("x.npy", "--from-dtype int8", "it holds float16, not int8"),
        ("x.npy", "--dtype float13", "float13"),
        ("missing.npy", "", "missing.npy"),
    ],
)
def test_command_refuses_bad_input(command, tmp_path, source, options, message):
    np.save(tmp_path / "x.npy", X)
    X.tofile(tmp_path / "x.bin")
    assert message in command("convert", tmp_path / source, tmp_path / "y.npy", *options.split(), status=2).stderr
    assert not (tmp_path / "y.npy").exists()
