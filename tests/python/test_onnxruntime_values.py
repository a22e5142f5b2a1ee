"""The OrtValue and IOBinding of fractile.onnxruntime."""

import gc

import fractile.onnxruntime as shim
import ml_dtypes
import numpy as np
import pytest
from fractile.onnxruntime.transformers.io_binding_helper import TypeHelper
from models import assert_close, model, node
from onnx import TensorProto, helper
from ort_cases import MODEL, X, expect


@pytest.fixture
def session(ort):
    return ort.InferenceSession(MODEL)


def test_a_value_shares_the_memory_of_its_array(ort, session):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 2], "tensor(float)", TensorProto.FLOAT)
    assert (value.device_name(), value.data_ptr(), value.is_tensor()) == ("cpu", array.ctypes.data, True)
    value.update_inplace(X * 2)
    assert_close(array, X * 2)
    assert_close(session.run_with_ort_values(["z"], {"x": value})[0].numpy(), X * -2)
    assert ort.OrtValue.ortvalue_from_shape_and_type([3], TensorProto.INT64).numpy().dtype == np.int64


def test_a_binding_gives_outputs_in_the_order_bound(ort, session):
    binding, y = session.io_binding(), ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32)
    binding.bind_cpu_input("x", X)
    expect(ort, RuntimeError, session.run_with_iobinding, binding)
    binding.bind_output("z")
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), [-X, X + 1])
    assert_close([binding.get_outputs()[0].numpy(), y.numpy()], [-X, X + 1])


def test_a_binding_reads_and_writes_memory_by_address(session):
    binding, x, z = session.io_binding(), X.copy(), np.zeros_like(X)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_close(z, -x)


def test_an_output_goes_only_where_it_was_bound_last(ort, session):
    binding, (first, second) = session.io_binding(), np.zeros((2, 2, 2), np.float32)
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(first))
    binding.bind_output("z", "cpu", 0, np.float32, np.int64([2, 2]), second.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, (2, 2), first.ctypes.data)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_close([first, second], [0 * X, -X])
    z, y = binding.get_outputs()
    assert z.data_ptr() == second.ctypes.data
    assert_close([z.numpy(), y.numpy(), *binding.copy_outputs_to_cpu()], [-X, X + 1] * 2)


@pytest.mark.parametrize("offset", [1, 4])
def test_a_binding_takes_memory_at_any_address(offset):
    session = shim.InferenceSession(MODEL)
    binding, (x, z) = session.io_binding(), np.ndarray((2, 2, 2), np.float32, np.zeros(5), offset)
    x[:] = X
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
    session.run_with_iobinding(binding)
    assert_close(z, -X)


def test_a_binding_refuses_another_shape_or_device_and_a_null_address():
    session = shim.InferenceSession(MODEL)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X[:1])
    binding.bind_ortvalue_output("z", shim.OrtValue.ortvalue_from_numpy(X.copy()))
    assert 'output "z"' in str(expect(shim, "InvalidArgument", session.run_with_iobinding, binding))
    expect(shim, RuntimeError, binding.bind_input, "x", "cpu", 0, np.float32, [2, 2], 0)
    for element_type, shape in ((np.float32, [-2, 2]), (TensorProto.STRING, [2])):
        expect(shim, RuntimeError, binding.bind_input, "x", "cpu", 0, element_type, shape, X.ctypes.data)
    assert "cuda" in str(expect(shim, RuntimeError, binding.bind_output, "z", "cuda"))


def test_numpy_reads_a_value_without_a_copy(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert np.shares_memory(np.asarray(value), array) and np.shares_memory(np.from_dlpack(value), array)
    assert not np.shares_memory(np.array(value), array)
    assert_close(np.asarray(value, np.float64), X.astype(np.float64))
    assert value.__dlpack_device__() == (1, 0)


@pytest.mark.parametrize("offer", [lambda array: array, np.ndarray.__dlpack__], ids=["tensor", "capsule"])
def test_a_value_from_dlpack_shares_its_memory_and_keeps_it_alive(ort, session, offer):
    z = np.zeros_like(X)
    x, destination = (ort.OrtValue.from_dlpack(offer(array)) for array in (X * 3, z))
    gc.collect()
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("z", destination)
    session.run_with_iobinding(binding)
    assert_close(z, X * -3)
    expect(ort, RuntimeError, ort.OrtValue.from_dlpack, offer(X.T))


def test_a_value_takes_bits_as_a_type_that_numpy_lacks(ort):
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    assert (value.data_type(), value.shape()) == ("tensor(bfloat16)", [2, 2])
    cast = model([node("Cast", "x", "y", to=TensorProto.FLOAT)], {"x": (ml_dtypes.bfloat16, [2, 2])}, "y")
    assert_close(ort.InferenceSession(cast).run(None, {"x": value}), [X])
    expect(ort, RuntimeError, ort.OrtValue.ortvalue_from_numpy_with_onnx_type, X, TensorProto.BFLOAT16)


def test_a_value_is_updated_with_as_many_elements(ort):
    value = ort.OrtValue.ortvalue_from_numpy(X.copy())
    value.update_inplace(-X.ravel())
    assert_close(value.numpy(), -X)
    expect(ort, RuntimeError, value.update_inplace, X[0])
    expect(ort, TypeError, value.update_inplace, X.tolist())


def test_a_value_may_be_a_sequence_and_be_fed_again(ort):
    split = ort.InferenceSession(model([node("SplitToSequence", "x", "items")], {"x": X}, "items"))
    (items,) = split.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert (items.data_type(), items.is_tensor(), items.is_tensor_sequence()) == ("seq(tensor(float))", False, True)
    inputs = {"items": helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, None)}
    join = ort.InferenceSession(model([node("ConcatFromSequence", "items", "y", axis=0)], inputs, "y"))
    assert_close(join.run(None, {"items": items}), [X])


def maps_and_words():
    nodes = [
        node("ai.onnx.ml.ZipMap", "x", "maps", classlabels_strings=["a", "é"]),
        node("Constant", "", "words", value_strings=["b", "字"]),
    ]
    return model(nodes, {"x": X}, "maps words")


def test_strings_and_maps_are_values_too(ort):
    session = ort.InferenceSession(maps_and_words())
    maps, words = session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert (maps.is_tensor(), maps.is_tensor_sequence()) == (False, False)
    assert (maps.data_type(), words.data_type()) == ("seq(map(string,tensor(float)))", "tensor(string)")
    assert [(output.type, output.shape) for output in session.get_outputs()] == [
        (maps.data_type(), []),
        (words.data_type(), [2]),
    ]


def test_a_binding_gives_strings_and_maps():
    """ONNX Runtime crashes when it copies these."""
    session = shim.InferenceSession(maps_and_words())
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("maps")
    binding.bind_output("words")
    session.run_with_iobinding(binding)
    dicts, array = binding.copy_outputs_to_cpu()
    assert (dicts, array.dtype, array.tolist()) == ([{"a": 1, "é": 2}, {"a": 3, "é": 4}], object, ["b", "字"])


def test_the_outputs_of_a_binding_feed_its_next_run(ort, session):
    binding, kept = session.io_binding(), [ort.OrtValue.ortvalue_from_numpy(X)]
    for _ in range(3):
        binding.bind_ortvalue_input("x", kept[-1])
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        kept += binding.get_outputs()
    binding.clear_binding_outputs()
    assert_close([value.numpy() for value in kept], [X + turn for turn in range(4)])


@pytest.mark.parametrize(("shape", "buffer_shape"), [([], [1]), ([1], []), ([], [])])
def test_a_buffer_of_one_element_may_have_either_shape(ort, shape, buffer_shape):
    session = ort.InferenceSession(model([node("Neg", "x", "y")], {"x": (np.float32, shape)}, "y"))
    binding, x, y = session.io_binding(), np.float32([3]), np.float32([0])
    binding.bind_input("x", "cpu", 0, np.float32, [1], x.ctypes.data)
    binding.bind_output("y", "cpu", 0, TensorProto.FLOAT, buffer_shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    assert y == -3


def test_a_binding_takes_an_empty_tensor_at_no_address(session):
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, [0, 2], 0)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].shape() == [0, 2]


def test_a_bad_binding_raises_the_same_exception(ort, session):
    binding = session.io_binding()
    expect(ort, RuntimeError, binding.bind_cpu_input, "other", X)
    expect(ort, ValueError, binding.bind_output, "z", buffer_ptr=X.ctypes.data)
    binding.bind_output("z")
    expect(ort, RuntimeError, session.run_with_iobinding, binding)
    binding.bind_cpu_input("x", X.astype(np.float64))
    expect(ort, RuntimeError, session.run_with_iobinding, binding)
    expect(ort, ValueError, ort.InferenceSession(MODEL).run_with_iobinding, binding)


def test_the_native_binding_takes_a_device(ort, session):
    native = ort.capi._pybind_state
    cpu = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
    binding, z = ort.SessionIOBinding(session._sess), np.zeros_like(X)
    binding.bind_input("x", cpu, np.float32, X.shape, X.ctypes.data)
    binding.bind_output("y", cpu)
    binding.bind_output("z", cpu, np.float32, z.shape, z.ctypes.data)
    session._sess.run_with_iobinding(binding, None)
    assert_close([binding.copy_outputs_to_cpu()[0], z], [X + 1, -X])
    wrapper = session.io_binding()
    wrapper._iobinding.bind_input("x", z)
    wrapper.bind_output("z")
    session.run_with_iobinding(wrapper)
    assert_close(wrapper.copy_outputs_to_cpu(), [X])


@pytest.mark.parametrize("number", [*range(1, 8), *range(9, 16)])
def test_the_type_helper_agrees_with_onnx(number):
    name = f"tensor({TensorProto.DataType.Name(number).lower()})"
    assert TypeHelper.ort_type_to_onnx_type(name) == number
    assert np.dtype(TypeHelper.ort_type_to_numpy_type(name)) == helper.tensor_dtype_to_np_dtype(number)


def test_the_type_helper_reads_a_session(session):
    assert TypeHelper.get_io_numpy_type_map(session) == dict.fromkeys("xyz", np.float32)
    assert TypeHelper.get_input_type(session, "x") == TypeHelper.get_output_type(session, "z") == "tensor(float)"
    expect(shim, ValueError, TypeHelper.get_input_type, session, "z")
    expect(shim, ValueError, TypeHelper.ort_type_to_numpy_type, "tensor(bfloat16)")
