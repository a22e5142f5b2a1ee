#include "bindings.hpp"
#include "fractile/convert.hpp"

namespace fractile::python {
namespace {

using std::int64_t;

void make_format(Format* format, const std::string& name, int64_t groups, int64_t c0, const std::string& reshape_type,
                 int64_t input_size, int64_t hidden_size) {
  new (format) Format{name, {groups, c0, reshape_type, input_size, hidden_size}};
}

Tensor to(const Tensor& plain, const Format& format, int dtype) {
  return to_format(plain, format, static_cast<DType>(dtype));
}

Tensor from(const Tensor& stored, const Format& format, const std::vector<int64_t>& shape, int dtype) {
  return from_format(stored, format, shape, static_cast<DType>(dtype));
}

}  // namespace

void bind_formats(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Format>(module, "Format")
      .def("__init__", make_format, "name"_a, "groups"_a = 1, "c0"_a = 0, "reshape_type"_a = "", "input_size"_a = 0,
           "hidden_size"_a = 0);
  module.def("to_format", to, nb::call_guard<ReleasedGil>());
  module.def("from_format", from, nb::call_guard<ReleasedGil>());
}

}  // namespace fractile::python
