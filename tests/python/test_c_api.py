import ctypes
import math
from ctypes import POINTER, byref, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p

import numpy as np
import onnx
import pytest
from decoder_folders import FORMS, PlainLoop, decoder, write_folder
from models import assert_close, model, node
from test_ml_ops import MAPS
from test_strings_and_maps import EXPECTED, FEEDS, PIPELINE

INVALID_MODEL, INVALID_ARGUMENT = 1, 3
STRING = 8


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


def test_runs_strings_and_maps(library):
    def run(serialised, *given):
        session, results = c_void_p(), c_void_p()
        assert library.fractile_session_open_bytes(serialised, c_size_t(len(serialised)), None, byref(session)) == 0
        status = library.fractile_session_run(
            session, (Tensor * len(given))(*given), c_size_t(len(given)), byref(results)
        )
        library.fractile_session_destroy(session)
        if status != 0:
            return library.fractile_last_error()
        elements = [
            ctypes.cast(each.data, POINTER(c_char_p if each.dtype == STRING else c_float))[
                : math.prod(each.shape[: each.rank])
            ]
            for each in listed(library.fractile_results_tensors, results)
        ]
        library.fractile_results_destroy(results)
        return elements

    def vector(name, dtype, elements):
        return Tensor(name, dtype, 1, (c_int64 * 1)(len(elements)), ctypes.addressof(elements))

    texts = (c_char_p * 3)(*(text.encode() for text in FEEDS["text"]))
    labels, keys, values = run(PIPELINE, vector(b"text", STRING, texts))
    assert [label.decode() for label in labels] == EXPECTED["label"].tolist()
    assert [key.decode() for key in keys] == list(EXPECTED["maps"][0])
    assert values == pytest.approx([value for row in EXPECTED["maps"] for value in row.values()])
    for text, message in ((b"\xff", b"not valid UTF-8"), (None, b"NULL")):
        texts[1] = text
        assert message in run(PIPELINE, vector(b"text", STRING, texts))
    keys, values = (c_char_p * 2)(b"b", b"a"), (c_float * 2)(2, 3)
    assert run(MAPS[0][0], vector(b"x", STRING, keys), vector(b"x", 1, values)) == [[0, 2, 3]]
    assert b"two tensors under one name" in run(MAPS[0][0], vector(b"x", STRING, keys))


def test_generates_tokens(library, tmp_path):
    def array_of(tensor, kind):
        return np.ctypeslib.as_array(ctypes.cast(tensor.data, POINTER(kind)), tensor.shape[: tensor.rank]).copy()

    loop = PlainLoop(decoder(FORMS["genai"]))
    generator, options, generation, results = (c_void_p() for _ in range(4))
    assert library.fractile_generator_open(bytes(write_folder(tmp_path)), None, c_int64(0), byref(generator)) == 0
    assert library.fractile_generator_save(generator, bytes(tmp_path / "model.plan")) == 0
    library.fractile_generator_destroy(generator)
    assert library.fractile_generator_open(bytes(tmp_path / "model.plan"), None, c_int64(0), byref(generator)) == 0
    assert library.fractile_generate_options_create(byref(options)) == 0
    assert library.fractile_generate_options_set(options, b"max-tokens", b"5") == 0
    assert library.fractile_generate_options_set(options, b"repetition-penalty", b"1.5") == 0
    assert library.fractile_generate_options_set(options, b"top-p", b"most") == INVALID_ARGUMENT
    assert library.fractile_generate_options_set_stop(options, None, c_size_t(0)) == 0
    prompt, three = (c_int64 * 3)(4, 5, 6), c_size_t(3)

    prompts, lengths = (POINTER(c_int64) * 2)(prompt, prompt), (c_size_t * 2)(3, 1)
    batch = (prompts, lengths, c_size_t(2))
    assert library.fractile_generator_generate_batch(generator, *batch, options, byref(results)) == 0
    answers = [array_of(each, c_int64).tolist() for each in listed(library.fractile_results_tensors, results)]
    assert answers == [loop.greedy([4, 5, 6], 5, 1.5), loop.greedy([4], 5, 1.5)]
    library.fractile_results_destroy(results)
    assert library.fractile_generator_logits(generator, prompt, three, byref(results)) == 0
    assert_close(array_of(listed(library.fractile_results_tensors, results)[0], ctypes.c_float), loop.logits([4, 5, 6]))
    library.fractile_results_destroy(results)

    assert library.fractile_generator_generate(generator, None, three, options, byref(generation)) == INVALID_ARGUMENT
    assert library.fractile_generator_generate(generator, prompt, three, options, byref(generation)) == 0
    library.fractile_generator_cancel(generator)  # No call is in progress.
    library.fractile_generator_destroy(generator)
    library.fractile_generate_options_destroy(options)
    token = c_int64()
    for expected in [*answers[0], -1]:
        assert (library.fractile_generation_next(generation, byref(token)), token.value) == (0, expected)
    library.fractile_generation_destroy(generation)
