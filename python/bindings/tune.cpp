#include <algorithm>

#include "bindings.hpp"
#include "fractile/tools.hpp"

namespace fractile::python {
namespace {

// It is made, read and dropped with the GIL held.
struct Source {
  SampleSource next;
};

Source split_file(const Session& session, const std::string& file, const nb::dict& arrays) {
  std::map<std::string, std::function<ReadBytes()>> members;
  for (const auto [name, value] : arrays) {
    members[nb::cast<std::string>(name)] = [open = nb::borrow(value)]() -> ReadBytes {
      return [read = nb::object(open())](std::span<std::byte> bytes) {
        const auto piece = nb::cast<nb::bytes>(read(bytes.size()));
        std::copy_n(reinterpret_cast<const std::byte*>(piece.c_str()), piece.size(), bytes.begin());
        return piece.size();
      };
    };
  }
  return {split_samples(session, file, members)};
}

void set_sample_metric(TuneOptions& options, nb::handle metric) {
  options.metric = [metric](const NamedData& outputs, const NamedData& reference) {
    double error = 0;
    call_python([&] { error = nb::cast<double>(metric(from_named(outputs), from_named(reference))); });
    return error;
  };
}

void set_whole_metric(TuneOptions& options, nb::handle metric) {
  options.set_metric = [metric](const SampleSet& set) {
    double error = 0;
    call_python([&] { error = nb::cast<double>(metric(nb::cast(set, nb::rv_policy::copy))); });
    return error;
  };
}

void set_on_progress(TuneOptions& options, nb::handle on_progress) {
  options.on_progress = [on_progress](const std::string& line) { with_gil([&] { on_progress(to_text(line)); }); };
}

void set_on_advance(TuneOptions& options, nb::handle on_advance) {
  options.on_advance = [on_advance](const Progress& progress) {
    with_gil([&] { on_advance(to_text(progress.stage), progress.fraction); });
  };
}

Report tune_session(const Session& session, nb::handle next_sample, TuneOptions options) {
  options.is_cancelled = interruptible();
  const SampleSource source = [next_sample] {
    std::optional<Sample> sample;
    call_python([&] {
      const nb::object parts = next_sample();
      if (!parts.is_none())
        sample = Sample{to_named(parts[0]), nb::cast<std::string>(parts[1]), to_path(nb::cast<nb::bytes>(parts[2]))};
    });
    return sample;
  };
  const ReleasedGil released;
  return tune(session, source, options);
}

Report tune_generator(const Generator& generator, const std::vector<std::vector<Token>>& texts,
                      const std::vector<nb::bytes>& files, TuneOptions options) {
  options.is_cancelled = interruptible();
  for (const nb::bytes& file : files) options.sample_names.push_back(to_path(file));
  const ReleasedGil released;
  return tune(generator, texts, options);
}

}  // namespace

void bind_tune(nb::module_& module) {
  nb::class_<SampleSet>(module, "SampleSet")
      .def_ro("size", &SampleSet::size)
      .def("outputs", [](const SampleSet& set, size_t index) { return from_named(set.outputs(index)); })
      .def("reference", [](const SampleSet& set, size_t index) { return from_named(set.reference(index)); })
      .def("inputs", [](const SampleSet& set, size_t index) { return from_named(set.inputs(index)); })
      .def("label", [](const SampleSet& set, size_t index) { return from_data(set.label(index)); });

  nb::class_<Source>(module, "SampleSource").def("next", [](Source& source) -> nb::object {
    const std::optional<Sample> sample = source.next();
    if (!sample) return nb::none();
    return nb::make_tuple(to_text(sample->name), from_named(sample->arrays));
  });
  module.def("split_arrays", [](const Session& session, const nb::dict& arrays) {
    return Source{split_samples(session, to_named(arrays))};
  });
  module.def("split_file", split_file);

  nb::class_<ProgressBar>(module, "ProgressBar")
      .def(nb::init<bool>())
      .def("show",
           [](ProgressBar& bar, const std::string& stage, double fraction) {
             return bar.show({stage, fraction});
           })
      .def("clear", &ProgressBar::clear);

  // The options keep each function alive.
  nb::class_<TuneOptions>(module, "TuneOptions")
      .def(nb::init<>())
      .def_rw("max_error", &TuneOptions::max_error)
      .def_rw("metric_name", &TuneOptions::metric_name)
      .def_rw("metric_output", &TuneOptions::metric_output)
      .def_rw("confidence", &TuneOptions::confidence)
      .def_rw("measure_every_layer", &TuneOptions::measure_every_layer)
      .def_rw("max_bytes", &TuneOptions::max_bytes)
      .def("set_paths",
           [](TuneOptions& options, const nb::bytes& recipe, const nb::bytes& exported) {
             options.recipe_path = to_path(recipe);
             options.export_path = to_path(exported);
           })
      .def("set_html_path", [](TuneOptions& options, const nb::bytes& path) { options.html_path = to_path(path); })
      .def("set_sample_metric", set_sample_metric, nb::keep_alive<1, 2>())
      .def("set_whole_metric", set_whole_metric, nb::keep_alive<1, 2>())
      .def("set_on_progress", set_on_progress, nb::keep_alive<1, 2>())
      .def("set_on_advance", set_on_advance, nb::keep_alive<1, 2>());
  module.def("tune", tune_session);
  module.def("tune_generator", tune_generator);
}

}  // namespace fractile::python
