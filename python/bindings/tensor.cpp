#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "bindings.hpp"

namespace fractile::python {
namespace {

// These Python objects are looked up once, under the GIL, and are never released.
nb::handle array_type() {
  static nb::handle type;
  if (!type.is_valid()) type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  return type;
}

nb::handle numpy_dtype(DType dtype) {
  static std::array<nb::handle, 32> known;
  nb::handle& found = known.at(static_cast<size_t>(dtype));
  if (!found.is_valid())
    found = nb::module_::import_("fractile._arrays").attr("numpy_dtype")(static_cast<int>(dtype)).release();
  return found;
}

std::span<const std::int64_t> shape_of(const Py_buffer& buffer) {
  return {buffer.shape, static_cast<size_t>(buffer.ndim)};
}

std::span<PyObject*> items_of(const nb::list& list) { return {PySequence_Fast_ITEMS(list.ptr()), list.size()}; }

void borrow_array(Tensor* tensor, nb::handle array, int number) {
  const auto dtype = static_cast<DType>(number);
  const std::shared_ptr<Py_buffer> buffer = hold_buffer(array);
  if (static_cast<size_t>(buffer->itemsize) != size_of(dtype) || dtype == DType::kString)
    throw nb::value_error("the dtype is not the array's");
  new (tensor) Tensor(Tensor::borrow(dtype, shape_of(*buffer), buffer->buf, buffer));
}

// The tensor keeps `owner` alive, which is None or a contiguous buffer.
Tensor tensor_at(std::uintptr_t address, const std::vector<std::int64_t>& shape, int number, nb::handle owner) {
  const auto dtype = static_cast<DType>(number);
  if (dtype == DType::kString) throw nb::value_error("strings have no address");
  if (std::ranges::find(shape, 0) != shape.end()) return {dtype, shape};
  if (address == 0) throw nb::value_error("the address is null");
  return Tensor::borrow(dtype, shape, std::bit_cast<const void*>(address),
                        owner.is_none() ? nullptr : hold_buffer(owner));
}

// None and numbers, such as the NaN of a missing value in a table, are spelled as str() does, as in ONNX Runtime.
Tensor tensor_of_strings(std::span<const std::int64_t> shape, std::span<PyObject*> items) {
  std::vector<nb::object> held(items.size());  // Spelling one item runs code, which could drop another.
  std::vector<std::string_view> strings(items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    nb::object& item = held[i] = nb::borrow(items[i] != nullptr ? items[i] : Py_None);
    if (PyBytes_Check(item.ptr())) {
      strings[i] = {PyBytes_AS_STRING(item.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(item.ptr()))};
      continue;
    }
    if (!PyUnicode_Check(item.ptr())) {
      if (!item.is_none() && PyNumber_Check(item.ptr()) == 0)
        throw nb::type_error(nb::str("element {} is a {}, not a string").format(i, nb::inst_name(item)).c_str());
      item = nb::str(nb::handle(item));
    }
    Py_ssize_t length = 0;
    const char* characters = PyUnicode_AsUTF8AndSize(item.ptr(), &length);
    if (characters == nullptr) throw nb::python_error();
    strings[i] = {characters, static_cast<size_t>(length)};
  }
  return Tensor::of_strings(shape, strings);
}

// Calls visit(T()) with the type of the numbers in a map.
template <class Visit>
void with_number_type(DType dtype, Visit visit) {
  if (dtype == DType::kInt64) return visit(std::int64_t());
  if (dtype == DType::kFloat32) return visit(float());
  if (dtype == DType::kFloat64) return visit(double());
  throw Error(ErrorKind::kUnsupported, "a map cannot hold " + to_string(dtype));
}

Tensor vector_of(DType dtype, const nb::list& items) {
  const std::array<std::int64_t, 1> shape{std::ssize(items_of(items))};
  if (dtype == DType::kString) return tensor_of_strings(shape, items_of(items));
  Tensor vector(dtype, shape);
  with_number_type(dtype, [&]<class T>(T) {
    T* next = vector.elements<T>().data();
    for (PyObject* item : items_of(items)) {
      *next++ =
          std::is_integral_v<T> ? static_cast<T>(PyLong_AsLongLong(item)) : static_cast<T>(PyFloat_AsDouble(item));
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
    }
  });
  return vector;
}

Map to_map(const nb::dict& entries, DType key_dtype, DType dtype) {
  return {vector_of(key_dtype, entries.keys()), vector_of(dtype, entries.values())};
}

// Puts a new object for each element in `objects`, which hold nulls or references to drop.
void fill_objects(const Tensor& tensor, PyObject** objects) {
  const auto put = [&](nb::object object) { Py_XDECREF(std::exchange(*objects++, object.release().ptr())); };
  if (tensor.dtype() == DType::kString) {
    for (const std::string_view string : tensor.strings()) put(to_text(string));
    return;
  }
  with_number_type(tensor.dtype(), [&]<class T>(T) {
    for (const T value : tensor.elements<T>()) put(nb::cast(value));
  });
}

nb::list list_of(const Tensor& tensor) {
  auto list = nb::steal<nb::list>(PyList_New(tensor.size()));
  if (!list.is_valid()) throw nb::python_error();
  fill_objects(tensor, items_of(list).data());
  return list;
}

nb::object from_map(const Map& map) {
  const nb::list keys = list_of(map.keys);
  const nb::list values = list_of(map.values);
  PyObject* const* value = items_of(values).data();
  const auto next_dict = [&] {
    nb::dict entries;
    for (PyObject* key : items_of(keys)) {
      if (PyDict_SetItem(entries.ptr(), key, *value++) != 0) throw nb::python_error();
    }
    return entries;
  };
  if (map.values.shape().size() == 1) return next_dict();
  nb::list rows;
  for (std::int64_t row = 0; row < map.values.shape()[0]; ++row) rows.append(next_dict());
  return rows;
}

nb::object to_array(const Tensor& tensor) {
  const auto shape = nb::steal(PyTuple_New(std::ssize(tensor.shape())));
  if (!shape.is_valid()) throw nb::python_error();
  for (size_t axis = 0; axis < tensor.shape().size(); ++axis)
    PyTuple_SET_ITEM(shape.ptr(), axis, nb::int_(tensor.shape()[axis]).release().ptr());
  if (tensor.dtype() != DType::kString)
    return array_type()(shape, numpy_dtype(tensor.dtype()), nb::cast(tensor, nb::rv_policy::copy));
  nb::object array = array_type()(shape, numpy_dtype(DType::kString));
  fill_objects(tensor, static_cast<PyObject**>(hold_buffer(array)->buf));
  return array;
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

Data as_declared(const ValueInfo& info, nb::handle value) try {
  if (info.key_dtype != DType::kUndefined && PyDict_Check(value.ptr()))
    return to_map(nb::borrow<nb::dict>(value), info.key_dtype, info.dtype);
  const auto suits = [&](DType dtype, size_t rank, const void* data) {
    return dtype == info.dtype && (!info.shape || info.shape->size() == rank) &&
           reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) == 0;
  };
  if (static const nb::handle tensor_type = nb::type<Tensor>(); value.type().is(tensor_type)) {
    const auto& tensor = nb::cast<const Tensor&>(value);
    return suits(tensor.dtype(), tensor.shape().size(), tensor.data()) ? tensor : Data();
  }
  static const nb::handle dtype_attribute = PyUnicode_InternFromString("dtype");
  if (!value.type().is(array_type()) || !nb::getattr(value, dtype_attribute).is(numpy_dtype(info.dtype))) return {};
  const std::shared_ptr<Py_buffer> buffer = hold_buffer(value);
  const std::span<const std::int64_t> shape = shape_of(*buffer);
  if (!suits(info.dtype, shape.size(), buffer->buf)) return {};
  if (info.dtype != DType::kString) return Tensor::borrow(info.dtype, shape, buffer->buf, buffer);
  return tensor_of_strings(shape, {static_cast<PyObject**>(buffer->buf), buffer->len / sizeof(PyObject*)});
} catch (const std::exception&) {
  return {};
}

nb::object from_data(const Data& data) {
  if (data.is_none()) return nb::none();
  if (data.is_tensor()) return to_array(data.tensor());
  if (data.is_map()) return from_map(data.map());
  nb::list arrays;
  for (const Tensor& tensor : data.sequence()) arrays.append(to_array(tensor));
  return arrays;
}

void bind_tensor(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(export_bytes)}, {0, nullptr}};
  nb::class_<Tensor>(module, "Tensor", nb::type_slots(slots))
      .def("__init__", borrow_array)
      .def_static("of_strings", [](const std::vector<std::int64_t>& shape,
                                   const nb::list& items) { return tensor_of_strings(shape, items_of(items)); })
      .def_static("at", tensor_at, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("to_array", to_array)
      .def_prop_ro("dtype", [](const Tensor& tensor) { return static_cast<int>(tensor.dtype()); })
      .def_prop_ro("shape",
                   [](const Tensor& tensor) { return std::vector(tensor.shape().begin(), tensor.shape().end()); });
  module.def("to_map", [](const nb::dict& entries, int key_dtype, int dtype) {
    const auto [keys, values] = to_map(entries, static_cast<DType>(key_dtype), static_cast<DType>(dtype));
    return nb::make_tuple(keys, values);
  });
  module.def("dtype_name", [](int dtype) { return to_string(static_cast<DType>(dtype)); });
  module.def("parse_dtype", [](const std::string& name) { return static_cast<int>(parse_dtype(name)); });
}

}  // namespace fractile::python
