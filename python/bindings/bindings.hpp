#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "fractile/fractile.hpp"
#include "gil.hpp"

// The module fractile._core: the public C++ interface as it is. The Python files make it idiomatic.
namespace fractile::python {

namespace nb = nanobind;

// Bytes of a model's names that are not UTF-8 are spelled \xff.
nb::str to_text(std::string_view bytes);
nb::list to_texts(const std::vector<std::string>& names);
// Warns of the session's notices from `first` on, as from the Python function `stack_level` calls up.
void warn_of_notices(const Session& session, size_t first, int stack_level);

// From None, a _core.Tensor, a list of them, or a tuple of a map's keys and values.
Data to_data(nb::handle value);
// From a dict, or a _core.Tensor or contiguous NumPy array of the declared dtype and rank. It gives nothing for any
// other value, which Python then converts or refuses. That takes longer than many a small model's run.
Data as_declared(const ValueInfo& info, nb::handle value);
// To None, a NumPy array, a dict, or a list of arrays or dicts.
nb::object from_data(const Data& data);
inline nb::dict from_named(const NamedData& named) {
  nb::dict values;
  for (const auto& [name, data] : named) values[to_text(name)] = from_data(data);
  return values;
}

inline std::string to_path(const nb::bytes& path) { return {path.c_str(), path.size()}; }

// The memory of a contiguous Python buffer, held until the result is dropped, on any thread.
std::shared_ptr<Py_buffer> hold_buffer(nb::handle object);

// From a dict of what to_data() takes.
NamedData to_named(nb::handle arrays);
// Calls `body` with the GIL. Once Python is exiting it cancels the call instead.
void call_python(const std::function<void()>& body);

// The is_cancelled of a call that releases the GIL. Now and then it runs Python's signal handlers, throws what they
// raise, and asks `is_cancelled` unless that is None.
std::function<bool()> interruptible(nb::handle is_cancelled = Py_None);

void bind_tools(nb::module_& module);
void bind_tune(nb::module_& module);
void bind_tensor(nb::module_& module);
void bind_session(nb::module_& module);
void bind_formats(nb::module_& module);
void bind_generator(nb::module_& module);
void bind_gpu(nb::module_& module);

}  // namespace fractile::python
