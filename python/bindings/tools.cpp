#include "fractile/tools.hpp"

#include "bindings.hpp"

namespace fractile::python {
namespace {

using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

// `values` are by position, as Session.run() takes them.
NamedData to_named(const Session& session, const nb::list& values) {
  NamedData named;
  size_t position = 0;
  for (const auto* infos : {&session.inputs(), &session.overridable_inputs()}) {
    for (const ValueInfo& info : *infos) named[info.name] = to_data(values[position++]);
  }
  return named;
}

nb::dict from_named(const NamedData& named) {
  nb::dict values;
  for (const auto& [name, data] : named) values[to_text(name)] = from_data(data);
  return values;
}

nb::object step(Debugger& debugger) {
  std::optional<Debugger::Node> node;
  {
    const nb::gil_scoped_release released;
    node = debugger.step();
  }
  if (!node) return nb::none();
  return nb::make_tuple(to_text(node->name), to_text(node->op), to_text(node->kernel), to_texts(node->fused),
                        to_texts(node->inputs), to_texts(node->outputs));
}

Report compare_session(const Session& session, const nb::list& values, const CompareOptions& options) {
  const NamedData inputs = to_named(session, values);
  const nb::gil_scoped_release released;
  return compare(session, inputs, options);
}

Report tune_session(const Session& session, const nb::list& values, const std::vector<std::string>& sample_names,
                    double max_error, const std::string& recipe_path, const std::string& export_path, nb::handle metric,
                    nb::handle on_progress) {
  std::vector<NamedData> samples;
  for (nb::handle arrays : values) {
    NamedData& sample = samples.emplace_back();
    for (const auto [key, value] : nb::cast<nb::dict>(arrays)) sample[nb::cast<std::string>(key)] = to_data(value);
  }
  TuneOptions options{.max_error = max_error,
                      .recipe_path = recipe_path,
                      .export_path = export_path,
                      .is_cancelled = interruptible(),
                      .sample_names = sample_names};
  if (!metric.is_none()) {
    options.metric = [metric](const NamedData& outputs, const NamedData& reference) {
      const nb::gil_scoped_acquire gil;
      return nb::cast<double>(metric(from_named(outputs), from_named(reference)));
    };
  }
  if (!on_progress.is_none()) {
    options.on_progress = [on_progress](const std::string& progress) {
      const nb::gil_scoped_acquire gil;
      on_progress(to_text(progress));
    };
  }
  const nb::gil_scoped_release released;
  return tune(session, samples, options);
}

}  // namespace

void bind_tools(nb::module_& module) {
  nb::class_<Dump>(module, "Dump")
      .def("__init__", [](Dump* dump, const std::string& folder, std::vector<std::string> names, std::vector<int> runs,
                          bool device_layout, bool statistics_only) {
        new (dump) Dump(folder, {std::move(names), std::move(runs), device_layout, statistics_only});
      });

  nb::class_<Debugger>(module, "Debugger")
      .def("__init__", [](Debugger* debugger, const Session& session,
                          const nb::list& values) { new (debugger) Debugger(session, to_named(session, values)); })
      .def("step", step)
      .def("live", [](const Debugger& debugger) { return to_texts(debugger.live()); })
      .def("read", [](const Debugger& debugger, const std::string& name,
                      size_t slot) { return from_data(debugger.read(name, slot)); })
      .def("outputs", [](const Debugger& debugger) { return from_named(debugger.outputs()); });

  nb::class_<CompareOptions>(module, "CompareOptions").def(nb::init<double, std::string, bool, bool>());
  module.def("compare", compare_session);
  module.def("compare_dumps", nb::overload_cast<const std::string&, const std::string&, const CompareOptions&>(compare),
             ReleaseGil());
  module.def("tune", tune_session, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg().none());
}

}  // namespace fractile::python
