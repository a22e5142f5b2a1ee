#include "fractile/generator.hpp"

#include <array>

#include "bindings.hpp"

namespace fractile::python {
namespace {

Generator open_folder(const nb::bytes& path, const SessionOptions& options, std::int64_t max_length) {
  const std::string name(path.c_str(), path.size());
  const ReleasedGil released;
  return Generator(name, options, max_length);
}

nb::bytes to_bytes(const std::string& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

void save(const Generator& generator, const nb::bytes& path) {
  const std::string name(path.c_str(), path.size());
  const ReleasedGil released;
  generator.save(name);
}

nb::object file_of(const Generator& generator, const std::string& name) {
  const std::string* contents = generator.file(name);
  return contents != nullptr ? nb::object(to_bytes(*contents)) : nb::none();
}

nb::object logits(const Generator& generator, const std::vector<Token>& tokens) {
  Tensor result;
  {
    const ReleasedGil released;
    result = generator.logits(tokens, interruptible());
  }
  return nb::cast(result);
}

std::vector<std::vector<Token>> generate_batch(const Generator& generator,
                                               const std::vector<std::vector<Token>>& prompts,
                                               const GenerateOptions& options) {
  return generator.generate_batch(prompts, options, interruptible());
}

std::optional<std::string> end_of(const Generation& generation) {
  constexpr std::array kEnds{"", "stop", "max_tokens", "max_length"};
  if (generation.end() == Generation::End::kNotYet) return std::nullopt;
  return kEnds.at(static_cast<size_t>(generation.end()));
}

}  // namespace

void bind_generator(nb::module_& module) {
  using ReleaseGil = nb::call_guard<ReleasedGil>;
  nb::class_<GenerateOptions>(module, "GenerateOptions")
      .def(nb::init<>())
      .def_rw("max_tokens", &GenerateOptions::max_tokens)
      .def_rw("temperature", &GenerateOptions::temperature)
      .def_rw("top_k", &GenerateOptions::top_k)
      .def_rw("top_p", &GenerateOptions::top_p)
      .def_rw("repetition_penalty", &GenerateOptions::repetition_penalty)
      .def_rw("seed", &GenerateOptions::seed)
      .def_rw("stop", &GenerateOptions::stop)
      .def_rw("draft", &GenerateOptions::draft);

  nb::class_<Generation>(module, "Generation")
      .def(
          "next", [](Generation& generation) { return generation.next(interruptible()); }, ReleaseGil())
      .def("end", end_of);

  nb::class_<Generator>(module, "Generator")
      .def_static("open", open_folder)
      .def("folder", [](const Generator& generator) { return to_bytes(generator.folder()); })
      .def("model_path", [](const Generator& generator) { return to_bytes(generator.model_path()); })
      .def("file", file_of)
      .def("notices", [](const Generator& generator) { return to_texts(generator.notices()); })
      .def("save", save)
      .def("vocabulary_size", &Generator::vocabulary_size)
      .def("max_length", &Generator::max_length)
      .def("end_tokens", &Generator::end_tokens)
      .def("runs", [](const Generator& generator) { return generator.work().runs; })
      .def("tokens_read", [](const Generator& generator) { return generator.work().tokens; })
      .def("generate", [](const Generator& generator, const std::vector<Token>& prompt,
                          const GenerateOptions& options) { return generator.generate(prompt, options); })
      .def("generate_batch", generate_batch, ReleaseGil())
      .def("logits", logits);
}

}  // namespace fractile::python
