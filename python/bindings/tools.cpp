#include "fractile/tools.hpp"

#include "bindings.hpp"

namespace fractile::python {
namespace {

// `values` are by position, as Session.run() takes them.
NamedData by_name(const Session& session, const nb::list& values) {
  NamedData named;
  size_t position = 0;
  for (const auto* infos : {&session.inputs(), &session.overridable_inputs()}) {
    for (const ValueInfo& info : *infos) named[info.name] = to_data(values[position++]);
  }
  return named;
}

nb::object step(Debugger& debugger) {
  std::optional<Debugger::Node> node;
  {
    const ReleasedGil released;
    node = debugger.step();
  }
  if (!node) return nb::none();
  return nb::make_tuple(to_text(node->name), to_text(node->op), to_text(node->kernel), to_texts(node->fused),
                        to_texts(node->inputs), to_texts(node->outputs));
}

Report compare_session(const Session& session, const nb::list& values, CompareOptions options) {
  options.is_cancelled = interruptible();
  const NamedData inputs = by_name(session, values);
  const ReleasedGil released;
  return compare(session, inputs, options);
}

Report compare_sessions(const Session& session, const Session& reference, const nb::dict& values,
                        CompareOptions options, const std::string& runtime_name, nb::handle run) {
  options.is_cancelled = interruptible();
  const auto run_job = [run](const OtherRuntime::Job& job) {
    NamedData outputs;
    call_python([&] {
      const auto to_bytes = [](std::string_view text) { return nb::bytes(text.data(), text.size()); };
      nb::list files;
      for (const std::string& file : job.external_files) files.append(to_bytes(file));
      outputs = to_named(
          run(to_bytes(job.model), to_bytes(job.external_data), files, from_named(job.inputs), job.has_added_outputs));
    });
    return outputs;
  };
  if (!run.is_none()) options.runtime = OtherRuntime{runtime_name, run_job};
  const NamedData inputs = to_named(values);
  const ReleasedGil released;
  return compare(session, reference, inputs, options);
}

Report compare_dumps(const nb::bytes& dump, const nb::bytes& reference, const CompareOptions& options) {
  const std::string dump_path = to_path(dump);
  const std::string reference_path = to_path(reference);
  const ReleasedGil released;
  return compare(dump_path, reference_path, options);
}

}  // namespace

NamedData to_named(nb::handle arrays) {
  NamedData named;
  for (const auto [key, value] : nb::cast<nb::dict>(arrays)) named[nb::cast<std::string>(key)] = to_data(value);
  return named;
}

void call_python(const std::function<void()>& body) {
  if (!with_gil(body)) throw Error(ErrorKind::kCancelled, "Python is exiting");
}

void bind_tools(nb::module_& module) {
  nb::class_<Dump>(module, "Dump")
      .def("__init__", [](Dump* dump, const nb::bytes& folder, std::vector<std::string> names, std::vector<int> runs,
                          bool device_layout, bool statistics_only) {
        new (dump) Dump(to_path(folder), {std::move(names), std::move(runs), device_layout, statistics_only});
      });

  nb::class_<Debugger>(module, "Debugger")
      .def("__init__", [](Debugger* debugger, const Session& session,
                          const nb::list& values) { new (debugger) Debugger(session, by_name(session, values)); })
      .def("step", step)
      .def("live", [](const Debugger& debugger) { return to_texts(debugger.live()); })
      .def("read", [](const Debugger& debugger, const std::string& name,
                      size_t slot) { return from_data(debugger.read(name, slot)); })
      .def("outputs", [](const Debugger& debugger) { return from_named(debugger.outputs()); });

  nb::class_<CompareOptions>(module, "CompareOptions")
      .def("__init__",
           [](CompareOptions* options, double max_error, const nb::bytes& against, bool passes, bool metrics) {
             new (options) CompareOptions{max_error, to_path(against), passes, metrics};
           });
  module.def("compare", compare_session);
  module.def("compare_sessions", compare_sessions, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
  module.def("compare_dumps", compare_dumps);
}

}  // namespace fractile::python
