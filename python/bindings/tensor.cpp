#include "bindings.hpp"

namespace fractile::python {
namespace {

void borrow_array(Tensor* tensor, nb::handle array, int dtype) {
  const std::shared_ptr<Py_buffer> buffer = hold_buffer(array);
  const std::vector<std::int64_t> shape(buffer->shape, buffer->shape + buffer->ndim);
  if (static_cast<size_t>(buffer->itemsize) != size_of(static_cast<DType>(dtype)) ||
      static_cast<DType>(dtype) == DType::kString)
    throw nb::value_error("the dtype is not the array's");
  new (tensor) Tensor(Tensor::borrow(static_cast<DType>(dtype), shape, buffer->buf, buffer));
}

// None and numbers, such as the NaN of a missing value in a table, are spelled as str() does, as in ONNX Runtime.
Tensor tensor_of_strings(const std::vector<std::int64_t>& shape, const nb::list& items) {
  std::vector<nb::object> spelled;
  std::vector<std::string_view> strings;
  strings.reserve(items.size());
  for (nb::handle item : items) {
    if (PyBytes_Check(item.ptr())) {
      strings.emplace_back(PyBytes_AS_STRING(item.ptr()), PyBytes_GET_SIZE(item.ptr()));
      continue;
    }
    if (!PyUnicode_Check(item.ptr())) {
      if (!item.is_none() && PyNumber_Check(item.ptr()) == 0)
        throw nb::type_error(
            nb::str("element {} is a {}, not a string").format(strings.size(), nb::inst_name(item)).c_str());
      item = spelled.emplace_back(nb::str(item));
    }
    Py_ssize_t length = 0;
    const char* characters = PyUnicode_AsUTF8AndSize(item.ptr(), &length);
    if (characters == nullptr) throw nb::python_error();
    strings.emplace_back(characters, length);
  }
  return Tensor::of_strings(shape, strings);
}

template <class Element, class Convert>
nb::list list_of(std::span<Element> elements, Convert convert) {
  nb::list list = nb::steal<nb::list>(PyList_New(std::ssize(elements)));
  if (!list.is_valid()) throw nb::python_error();
  for (size_t i = 0; i < elements.size(); ++i) PyList_SET_ITEM(list.ptr(), i, convert(elements[i]).release().ptr());
  return list;
}

// Of the dtypes that ONNX allows in a map.
nb::list elements_of(const Tensor& tensor) {
  if (tensor.dtype() == DType::kInt64)
    return list_of(tensor.elements<std::int64_t>(), [](auto x) { return nb::int_(x); });
  if (tensor.dtype() == DType::kFloat32)
    return list_of(tensor.elements<float>(), [](float x) { return nb::float_(x); });
  if (tensor.dtype() == DType::kFloat64)
    return list_of(tensor.elements<double>(), [](double x) { return nb::float_(x); });
  const std::vector<std::string_view> strings = tensor.strings();
  return list_of(std::span(strings), to_text);
}

nb::object from_map(const Map& map) {
  const nb::list keys = elements_of(map.keys);
  const nb::list values = elements_of(map.values);
  const std::int64_t count = map.keys.size();
  const auto dict_at = [&](std::int64_t row) {
    nb::dict entries;
    for (std::int64_t i = 0; i < count; ++i) {
      if (PyDict_SetItem(entries.ptr(), PyList_GET_ITEM(keys.ptr(), i),
                         PyList_GET_ITEM(values.ptr(), row * count + i)) != 0)
        throw nb::python_error();
    }
    return entries;
  };
  if (map.values.shape().size() == 1) return dict_at(0);
  nb::list rows;
  for (std::int64_t row = 0; row < map.values.shape()[0]; ++row) rows.append(dict_at(row));
  return rows;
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
  if (nb::isinstance<nb::tuple>(value)) return Map{nb::cast<Tensor>(value[0]), nb::cast<Tensor>(value[1])};
  return nb::cast<Tensor>(value);
}

nb::object from_data(const Data& data) {
  if (data.is_none()) return nb::none();
  if (data.is_map()) return from_map(data.map());
  return data.is_sequence() ? nb::cast(data.sequence(), nb::rv_policy::copy)
                            : nb::cast(data.tensor(), nb::rv_policy::copy);
}

void bind_tensor(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(export_bytes)}, {0, nullptr}};
  nb::class_<Tensor>(module, "Tensor", nb::type_slots(slots))
      .def("__init__", borrow_array)
      .def_static("of_strings", tensor_of_strings)
      .def("elements", elements_of)
      .def_prop_ro("dtype", [](const Tensor& tensor) { return static_cast<int>(tensor.dtype()); })
      .def_prop_ro("shape",
                   [](const Tensor& tensor) { return std::vector(tensor.shape().begin(), tensor.shape().end()); });
  module.def("dtype_name", [](int dtype) { return to_string(static_cast<DType>(dtype)); });
  module.def("parse_dtype", [](const std::string& name) { return static_cast<int>(parse_dtype(name)); });
}

}  // namespace fractile::python
