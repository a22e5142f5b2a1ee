#include "bindings.hpp"
#include "fractile/initializers.hpp"
#include "fractile/tools.hpp"

namespace fractile::python {
namespace {

using ReleaseGil = nb::call_guard<ReleasedGil>;

nb::list describe(const std::vector<ValueInfo>& infos) {
  nb::list described;
  for (const ValueInfo& info : infos) {
    nb::list shape;
    for (const auto& [extent, name] : info.shape.value_or(std::vector<Dimension>())) {
      shape.append(extent >= 0 ? nb::int_(extent) : name.empty() ? nb::none() : nb::object(to_text(name)));
    }
    described.append(nb::make_tuple(to_text(info.name), static_cast<int>(info.dtype),
                                    info.shape ? nb::object(nb::tuple(shape)) : nb::none(), info.is_sequence,
                                    info.is_optional, static_cast<int>(info.key_dtype)));
  }
  return described;
}

nb::tuple describe_model(const Session& session) {
  const ModelInfo& info = session.model_info();
  nb::dict metadata;
  for (const auto& [key, value] : info.metadata) metadata[to_text(key)] = to_text(value);
  return nb::make_tuple(to_text(info.producer_name), to_text(info.graph_name), to_text(info.graph_description),
                        to_text(info.domain), to_text(info.description), info.version, metadata);
}

Session open_file(const nb::bytes& path, const SessionOptions& options) {
  const std::string name(path.c_str(), path.size());
  const ReleasedGil released;
  return Session(name, options);
}

Session open_bytes(const nb::bytes& model, const SessionOptions& options) {
  const std::shared_ptr<Py_buffer> buffer = hold_buffer(model);
  const ReleasedGil released;
  return Session(std::span(static_cast<const std::byte*>(buffer->buf), buffer->len), options, buffer);
}

// `given` has a value or None for each input, and then for each overridable one. convert(position, value) gives what
// to_data() takes. `destinations` is empty, or has a _core.Tensor or None for each output. The result has
// the outputs at the positions `wanted`.
nb::list run(const Session& session, const nb::list& given, nb::handle convert, const nb::list& destinations,
             const nb::list& wanted, const Dump* dump, bool check_overflow, nb::handle is_cancelled) {
  const size_t required = session.inputs().size();
  std::vector<Data> inputs(given.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const nb::object value = given[i];
    if (value.is_none()) continue;
    inputs[i] = as_declared(i < required ? session.inputs()[i] : session.overridable_inputs().at(i - required), value);
    if (inputs[i].is_none()) inputs[i] = to_data(convert(i, value));
  }
  std::vector<Data> outputs(session.outputs().size());
  for (size_t i = 0; i < destinations.size(); ++i) {
    if (const nb::object tensor = destinations[i]; !tensor.is_none()) outputs.at(i) = nb::cast<const Tensor&>(tensor);
  }
  const size_t known_notices = session.notices().size();
  {
    const ReleasedGil released;
    session.run(inputs, outputs, {interruptible(is_cancelled), dump, check_overflow});
  }
  warn_of_notices(session, known_notices, 3);
  nb::list results;
  for (const nb::handle position : wanted) results.append(from_data(outputs.at(nb::cast<size_t>(position))));
  return results;
}

void save(const Session& session, const nb::bytes& path) {
  const std::string name(path.c_str(), path.size());
  const ReleasedGil released;
  session.save(name);
}

nb::bytes serialize(const Session& session) {
  const std::string plan = session.serialize();
  return nb::bytes(plan.data(), plan.size());
}

nb::bytes with_initializers(const nb::bytes& model, const std::map<std::string, Tensor>& tensors, bool must_exist) {
  const std::string replaced =
      replace_initializers(std::as_bytes(std::span(model.c_str(), model.size())), tensors, must_exist);
  return nb::bytes(replaced.data(), replaced.size());
}

}  // namespace

void warn_of_notices(const Session& session, size_t first, int stack_level) {
  for (const std::string& notice : std::span(session.notices()).subspan(first)) {
    if (PyErr_WarnFormat(PyExc_UserWarning, stack_level, "%s", notice.c_str()) < 0) throw nb::python_error();
  }
}

void bind_session(nb::module_& module) {
  module.def("replace_initializers", with_initializers);

  nb::class_<SessionOptions>(module, "SessionOptions")
      .def(nb::init<>())
      .def_rw("target", &SessionOptions::target)
      .def_rw("threads", &SessionOptions::threads)
      .def_rw("precision", &SessionOptions::precision)
      .def_rw("fuse", &SessionOptions::fuse)
      .def_rw("shapes", &SessionOptions::shapes)
      .def_rw("plugins", &SessionOptions::plugins)
      .def_rw("external_data", &SessionOptions::external_data)
      .def_rw("seed", &SessionOptions::seed, nb::arg().none())
      .def_rw("map_weights", &SessionOptions::map_weights)
      .def_rw("verify", &SessionOptions::verify)
      .def_rw("precision_mode", &SessionOptions::precision_mode)
      .def_rw("overflow_mode", &SessionOptions::overflow_mode)
      .def_rw("keep_dtype", &SessionOptions::keep_dtype)
      .def_rw("streams", &SessionOptions::streams);

  nb::class_<Report>(module, "Report")
      .def_prop_ro("text", [](const Report& report) { return to_text(report.text); })
      .def_prop_ro("html", [](const Report& report) { return to_text(report.html); })
      .def_ro("json", &Report::json)
      .def_ro("passed", &Report::passed);

  nb::class_<Session>(module, "Session")
      .def_static("open_file", open_file)
      .def_static("open_bytes", open_bytes)
      .def("inputs", [](const Session& session) { return describe(session.inputs()); })
      .def("overridable_inputs", [](const Session& session) { return describe(session.overridable_inputs()); })
      .def("outputs", [](const Session& session) { return describe(session.outputs()); })
      .def("model_info", describe_model)
      .def("notices", [](const Session& session) { return to_texts(session.notices()); })
      .def("run", run, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none())
      .def("cancel", &Session::cancel)
      .def("explain", &Session::explain, ReleaseGil())
      .def("save", save)
      .def("serialize", serialize)
      .def("trim", &Session::trim, ReleaseGil());
}

}  // namespace fractile::python
