#include "bindings.hpp"

namespace fractile::python {
namespace {

void borrow_array(Tensor* tensor, nb::handle array, int dtype) {
  const std::shared_ptr<Py_buffer> buffer = hold_buffer(array);
  const std::vector<std::int64_t> shape(buffer->shape, buffer->shape + buffer->ndim);
  if (static_cast<size_t>(buffer->itemsize) != size_of(static_cast<DType>(dtype)))
    throw nb::value_error("the dtype is not the array's");
  new (tensor) Tensor(Tensor::borrow(static_cast<DType>(dtype), shape, buffer->buf, buffer));
}

int export_bytes(PyObject* self, Py_buffer* buffer, int flags) {
  const Tensor& tensor = *nb::inst_ptr<Tensor>(self);
  return PyBuffer_FillInfo(buffer, self, tensor.data(), static_cast<Py_ssize_t>(tensor.size_bytes()), 0, flags);
}

}  // namespace

std::shared_ptr<Py_buffer> hold_buffer(nb::handle object) {
  auto buffer = std::make_unique<Py_buffer>();
  // Without asking for a format, which NumPy cannot give for the types of ml_dtypes.
  if (PyObject_GetBuffer(object.ptr(), buffer.get(), PyBUF_ND) != 0) throw nb::python_error();
  return {buffer.release(), [](Py_buffer* held) {
            with_gil([&] { PyBuffer_Release(held); });
            delete held;
          }};
}

Data to_data(nb::handle value) {
  if (value.is_none()) return {};
  if (nb::isinstance<nb::list>(value)) return nb::cast<std::vector<Tensor>>(value);
  return nb::cast<Tensor>(value);
}

nb::object from_data(const Data& data) {
  if (data.is_none()) return nb::none();
  return data.is_sequence() ? nb::cast(data.sequence(), nb::rv_policy::copy)
                            : nb::cast(data.tensor(), nb::rv_policy::copy);
}

void bind_tensor(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(export_bytes)}, {0, nullptr}};
  nb::class_<Tensor>(module, "Tensor", nb::type_slots(slots))
      .def("__init__", borrow_array)
      .def_prop_ro("dtype", [](const Tensor& tensor) { return static_cast<int>(tensor.dtype()); })
      .def_prop_ro("shape",
                   [](const Tensor& tensor) { return std::vector(tensor.shape().begin(), tensor.shape().end()); });
  module.def("dtype_name", [](int dtype) { return to_string(static_cast<DType>(dtype)); });
  module.def("parse_dtype", [](const std::string& name) { return static_cast<int>(parse_dtype(name)); });
}

}  // namespace fractile::python
