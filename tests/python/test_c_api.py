import ctypes
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p

import numpy as np
import onnx
import pytest
from models import model, node

INVALID_MODEL, INVALID_ARGUMENT = 1, 3


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


@pytest.fixture(scope="module")
def library(build_folder):
    library = ctypes.CDLL(str(build_folder / "lib/libfractile.so"))
    library.fractile_last_error.restype = c_char_p
    for function in (library.fractile_session_inputs, library.fractile_results_tensors):
        function.restype = POINTER(Tensor)
    return library


def listed(function, handle):
    count = c_size_t()
    return function(handle, byref(count))[: count.value]


def test_runs_sequences_with_options_and_survives_bad_arguments(library):
    inputs = {"s": onnx.helper.make_tensor_sequence_value_info("s", 1, None), "x": (np.float32, ["n"])}
    serialised = model([node("SequenceInsert", "s x", "t")], inputs, "t")
    options, session, results = c_void_p(), c_void_p(), c_void_p()
    assert library.fractile_options_create(byref(options)) == 0
    assert library.fractile_options_set(options, b"threads", b"1") == 0
    assert library.fractile_options_set(options, b"threads", b"many") == INVALID_ARGUMENT
    assert library.fractile_options_set(options, b"colour", b"red") == INVALID_ARGUMENT
    assert library.fractile_last_error() == b'unknown option "colour"'
    assert library.fractile_session_open_bytes(serialised, c_size_t(9), options, byref(session)) == INVALID_MODEL
    assert library.fractile_session_open_bytes(serialised, c_size_t(len(serialised)), options, byref(session)) == 0
    library.fractile_options_destroy(options)
    types = listed(library.fractile_session_inputs, session)
    assert [(each.name, each.rank) for each in types] == [(b"s", -1), (b"x", 1)]
    assert types[1].shape[0] == -1

    arrays = [np.arange(size, dtype=np.float32) for size in (1, 2, 3)]
    given = (Tensor * 3)(
        *(
            Tensor(name, 1, 1, (c_int64 * 1)(a.size), a.ctypes.data)
            for name, a in zip((b"s", b"s", b"x"), arrays, strict=True)
        )
    )
    assert library.fractile_session_run(session, given, c_size_t(2), byref(results)) == INVALID_ARGUMENT
    assert b'"x" is missing' in library.fractile_last_error()
    assert library.fractile_session_run(None, given, c_size_t(3), byref(results)) == INVALID_ARGUMENT
    assert library.fractile_session_run(session, given, c_size_t(3), byref(results)) == 0
    library.fractile_session_destroy(session)
    got = [
        (each.name, ctypes.string_at(each.data, 4 * each.shape[0]))
        for each in listed(library.fractile_results_tensors, results)
    ]
    assert got == [(b"t", array.tobytes()) for array in arrays]
    library.fractile_results_destroy(results)
