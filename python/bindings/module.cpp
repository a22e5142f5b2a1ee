#include <array>
#include <chrono>

#include "bindings.hpp"

namespace fractile::python {
namespace {

void raise_in_python(const std::exception_ptr& exception, void* /*payload*/) {
  constexpr std::array kKinds{"invalid_model", "unsupported", "invalid_argument", "out_of_memory", "io",
                              "runtime",       "cancelled",   "overflow"};
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("fractile._error").attr("Error");
    PyErr_SetObject(type.ptr(), type(to_text(error.what()), kKinds.at(static_cast<size_t>(error.kind()))).ptr());
  }
}

}  // namespace

nb::str to_text(std::string_view bytes) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace"));
}

nb::list to_texts(const std::vector<std::string>& names) {
  nb::list texts;
  for (const std::string& name : names) texts.append(to_text(name));
  return texts;
}

std::function<bool()> interruptible(nb::handle is_cancelled) {
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kInterval(100);
  return [is_cancelled, due = Clock::now() + kInterval]() mutable {
    if (Clock::now() < due) return is_exiting();
    bool answer = is_exiting();
    with_gil([&] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      answer = !is_cancelled.is_none() && static_cast<bool>(nb::bool_(is_cancelled()));
    });
    due = Clock::now() + kInterval;
    return answer;
  };
}

}  // namespace fractile::python

NB_MODULE(_core, module) {
  using namespace fractile::python;
  nb::set_leak_warnings(false);  // A program may end while its threads hold sessions.
  await_calls_at_exit();
  nb::register_exception_translator(raise_in_python);
  module.def("version", fractile::version);
  module.def("isa", fractile::isa);
  bind_tensor(module);
  bind_tools(module);
  bind_tune(module);
  bind_session(module);
  bind_formats(module);
  bind_generator(module);
  bind_gpu(module);
}
