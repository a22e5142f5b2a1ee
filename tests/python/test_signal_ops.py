"""Fourier transforms against NumPy's, and windows and the mel filter bank against ONNX Runtime."""

import numpy as np
import pytest
from models import check, model, node
from node_cases import Case, fixed, float_source

floats = float_source(seed=3)

# Each radix, their mixtures, and primes on both sides of the largest radix.
LENGTHS = [1, 2, 3, 4, 6, 8, 12, 31, 37, 62, 74, 105, 400, 1009, 1024, 2018]


def scalar(value, dtype=np.int64):
    return np.array(value, dtype)


def to_complex(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def to_parts(z):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], axis=-1)


TRANSFORMS = [
    (np.fft.fft, 1, {}),
    (np.fft.fft, 2, {}),
    (np.fft.ifft, 1, {"inverse": 1}),
    (np.fft.ifft, 2, {"inverse": 1}),
    (np.fft.rfft, 1, {"onesided": 1}),
    (np.fft.irfft, 2, {"inverse": 1, "onesided": 1}),
]


@pytest.mark.parametrize(("transform", "parts", "attributes"), TRANSFORMS)
@pytest.mark.parametrize("length", LENGTHS)
def test_dft_cuts_or_pads_to_any_length(transform, parts, attributes, length):
    x = floats(2, 70, 3, parts).astype(np.float64)
    case = Case("DFT", [x, scalar(length), fixed(scalar(-3))], **attributes)
    case.check([to_parts(transform(to_complex(x), length, axis=1))], max_error=1e-13)


@pytest.mark.parametrize(("transform", "parts", "attributes"), TRANSFORMS)
@pytest.mark.parametrize(("opset", "axis"), [(17, 1), (20, 2)])
@pytest.mark.parametrize("batch", [0, 2])
def test_dft_defaults(transform, parts, attributes, opset, axis, batch):
    x = floats(batch, 6, 9, parts)
    expected = to_parts(transform(to_complex(x), axis=axis)).astype(np.float32)
    Case("DFT", [x], opset=opset, **attributes).check([expected])


@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
@pytest.mark.parametrize(("length", "step"), [(400, 160), (37, 50), (1000, 1)])
def test_stft(parts, onesided, length, step):
    x, window = floats(2, 1000, parts), floats(length)
    frames = np.lib.stride_tricks.sliding_window_view(to_complex(x), length, axis=1)[:, ::step]
    transform = np.fft.rfft if onesided else np.fft.fft
    Case("STFT", [x, scalar(step), fixed(window)], onesided=onesided).check([to_parts(transform(frames * window))])
    Case("STFT", [x, fixed(scalar(step)), None, scalar(length)], onesided=onesided).check([to_parts(transform(frames))])


@pytest.mark.parametrize("length", [15, 16, 20, 74, 400])
def test_an_exported_phase_is_pi_where_a_real_bin_is_negative(length):
    """PyTorch's exporters spell atan2 so. At a power of two the first bin is ONNX Runtime's, which is -pi."""
    nodes = [
        node("STFT", "x step - length", "spectrum"),
        node("Split", "spectrum", "real imaginary", axis=-1, num_outputs=2),
        node("Div", "imaginary real", "slope"),
        node("Atan", "slope", "acute"),
        node("Add", "acute pi", "upper"),
        node("Sub", "acute pi", "lower"),
        node("Greater", "imaginary zero", "is_upper"),
        node("Less", "real zero", "is_left"),
        node("Where", "is_upper upper lower", "left"),
        node("Where", "is_left left acute", "phase"),
    ]
    x = floats(1, 12 * length, 1)
    constants = {"step": scalar(length), "length": scalar(length), "pi": np.float32(np.pi), "zero": np.float32(0)}
    spectrum = np.fft.rfft(x.reshape(1, 12, length, 1), axis=2)
    phase = np.where(spectrum.imag == 0, np.pi * (spectrum.real < 0), np.angle(spectrum)).astype(np.float32)
    if length == 16:
        nodes.append(node("Gather", "phase first", "first_phase", axis=2))
        check(model(nodes, {"x": x}, "first_phase", constants | {"first": scalar(0)}), {"x": x})
    else:
        check(model(nodes, {"x": x}, "phase", constants), {"x": x}, {"phase": phase})


def mel(bands, length, rate, low, high):
    return Case("MelWeightMatrix", [*map(scalar, (bands, length, rate)), *(scalar(x, np.float32) for x in (low, high))])


@pytest.mark.parametrize(
    "case",
    [
        *(
            Case(f"{name}Window", [scalar(size)], opset=17, periodic=periodic)
            for name in ("Hann", "Hamming", "Blackman")
            for size, periodic in [(400, 1), (33, 0)]
        ),
        Case("STFT", [floats(2, 90), scalar(8), floats(16)], opset=17),
        mel(80, 400, 16000, 0, 8000),
        mel(40, 1024, 22050, 30, 7600),
    ],
    ids=str,
)
def test_matches_onnxruntime(case):
    case.check()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("DFT", [floats(2, 8, 3)]), "last axis"),
        (Case("DFT", [floats(2, 8, 2)], onesided=1), "real signal"),
        (Case("DFT", [floats(2, 8, 1), scalar(0)]), "must be positive"),
        (Case("DFT", [floats(2, 8, 1), None, scalar(-1)]), "last axis"),
        (Case("STFT", [floats(1, 8, 1), scalar(0), floats(4)]), "must be positive"),
        (Case("STFT", [floats(1, 8, 1), scalar(2), floats(9)]), "fewer than"),
        (Case("STFT", [floats(1, 8, 1), scalar(2), floats(4), scalar(5)]), "differ"),
        (Case("HannWindow", [scalar(-1)]), "length"),
        (mel(8, 16, 8000, 0, 9000), "not a part of the spectrum"),
        (mel(8, 16, 0, 0, 100), "not a part of the spectrum"),
    ],
    ids=str,
)
def test_refuses(case, message):
    case.check_refused(message)
