#include <atomic>
#include <charconv>

#include "api/errors.hpp"
#include "base/data.hpp"
#include "base/tensor.hpp"
#include "fractile/fractile.h"
#include "fractile/generator.hpp"

namespace fractile {
namespace {

thread_local std::string last_error;

template <class Body>
FractileStatus status_of(Body body) {
  try {
    reporting("", body);
    return FRACTILE_OK;
  } catch (const Error& error) {
    last_error = error.what();
    return static_cast<FractileStatus>(static_cast<int>(error.kind()) + 1);
  }
}

template <class T>
T* required(T* pointer, std::string_view name) {
  return pointer != nullptr ? pointer : throw invalid_argument("{} is NULL", name);
}

template <class T>
T number_in(std::string_view key, std::string_view value) {
  T number{};
  const auto [end, failure] = std::from_chars(value.data(), value.data() + value.size(), number);
  if (failure != std::errc() || end != value.data() + value.size())
    throw invalid_argument("option {} must be a number, but is \"{}\"", key, value);
  return number;
}

void set_option(SessionOptions& options, std::string_view key, const std::string& value) {
  const std::map<std::string_view, std::string*> texts{{"target", &options.target},
                                                       {"precision", &options.precision},
                                                       {"external-data", &options.external_data},
                                                       {"precision-mode", &options.precision_mode},
                                                       {"overflow-mode", &options.overflow_mode}};
  // clang-format off
  if (texts.contains(key)) *texts.at(key) = value;
  else if (key == "threads") options.threads = number_in<int>(key, value);
  else if (key == "streams") options.streams = number_in<int>(key, value);
  else if (key == "seed") options.seed = number_in<std::uint64_t>(key, value);
  else if (key == "no-fuse") options.fuse = number_in<int>(key, value) == 0;
  else if (key == "map-weights") options.map_weights = number_in<int>(key, value) != 0;
  else if (key == "verify") options.verify = number_in<int>(key, value) != 0;
  else if (key == "plugin") options.plugins.push_back(value);
  else if (key == "keep-dtype") options.keep_dtype.push_back(value);
  else throw invalid_argument("unknown option \"{}\"", key);
  // clang-format on
}

void set_option(GenerateOptions& options, std::string_view key, std::string_view value) {
  // clang-format off
  if (key == "max-tokens") options.max_tokens = number_in<int64_t>(key, value);
  else if (key == "temperature") options.temperature = number_in<double>(key, value);
  else if (key == "top-k") options.top_k = number_in<int64_t>(key, value);
  else if (key == "top-p") options.top_p = number_in<double>(key, value);
  else if (key == "repetition-penalty") options.repetition_penalty = number_in<double>(key, value);
  else if (key == "seed") options.seed = number_in<std::uint64_t>(key, value);
  else if (key == "no-draft") options.draft = number_in<int>(key, value) == 0;
  else throw invalid_argument("unknown option \"{}\"", key);
  // clang-format on
}

std::vector<Token> tokens_at(const int64_t* tokens, size_t count, std::string_view name) {
  return {count > 0 ? required(tokens, name) : tokens, tokens + count};
}

// Counts the calls of fractile_generator_cancel.
class Cancellations {
 public:
  void add() const { ++*count_; }
  IsCancelled from_now() const {
    return [count = count_.get(), earlier = count_->load()] { return *count != earlier; };
  }

 private:
  std::shared_ptr<std::atomic<std::uint64_t>> count_ = std::make_shared<std::atomic<std::uint64_t>>();
};

// Descriptions, and the extents that they point to.
struct Types {
  explicit Types(const std::vector<ValueInfo>& infos) {
    shapes.reserve(infos.size());
    for (const ValueInfo& info : infos) {
      std::vector<int64_t>& shape = shapes.emplace_back();
      for (size_t axis = 0; info.shape && axis < info.shape->size(); ++axis)
        shape.push_back((*info.shape)[axis].extent);
      tensors.push_back({info.name.c_str(), static_cast<int32_t>(info.dtype),
                         info.shape ? static_cast<int32_t>(shape.size()) : -1, shape.data(), nullptr});
    }
  }

  std::vector<std::vector<int64_t>> shapes;
  std::vector<FractileTensor> tensors;
};

Tensor tensor_of(const FractileTensor& input) {
  if (input.rank < 0 || (input.rank > 0 && input.shape == nullptr)) throw invalid_argument("it has no shape");
  Tensor lent =
      Tensor::borrow(static_cast<DType>(input.dtype), {input.shape, static_cast<size_t>(input.rank)}, input.data);
  if (lent.dtype() != DType::kString) return lent;
  if (lent.size() > 0) required(input.data, "its data");
  std::vector<std::string_view> strings;
  for (const char* string : lent.elements<const char*>()) strings.emplace_back(required(string, "one of its strings"));
  return Tensor::of_strings(lent.shape(), strings);
}

NamedData named_inputs(const Session& session, std::span<const FractileTensor> inputs) {
  std::map<std::string, std::vector<Tensor>> given;
  for (const FractileTensor& input : inputs) {
    const std::string name = required(input.name, "an input's name");
    reporting(text("input \"{}\"", name), [&] { given[name].push_back(tensor_of(input)); });
  }
  NamedData named;
  for (const ValueInfo& info : session.inputs()) {
    if (info.is_sequence && (given.contains(info.name) || !info.is_optional)) named[info.name] = given[info.name];
    if (info.key_dtype == DType::kUndefined || !given.contains(info.name)) continue;
    reporting(text("input \"{}\"", info.name), [&] {
      const std::vector<Tensor>& parts = given[info.name];
      if (parts.size() != 2) throw invalid_argument("a map is two tensors under one name: its keys and its values");
      named[info.name] = Map{parts[0], parts[1]};
    });
  }
  for (const auto& [name, tensors] : given) {
    if (!named.contains(name))
      named[name] = tensors.size() == 1 ? tensors[0] : throw invalid_argument("input \"{}\" is given twice", name);
  }
  return named;
}

const FractileTensor* listed(const std::vector<FractileTensor>* tensors, size_t* count) {
  if (count != nullptr) *count = tensors != nullptr ? tensors->size() : 0;
  return tensors != nullptr ? tensors->data() : nullptr;
}

}  // namespace
}  // namespace fractile

using fractile::listed;
using fractile::required;
using fractile::status_of;

struct FractileOptions : fractile::SessionOptions {};

struct FractileSession {
  fractile::Session session;
  fractile::Types inputs{session.inputs()};
  fractile::Types outputs{session.outputs()};
};

struct FractileResults {
  fractile::NamedData values;
  std::vector<FractileTensor> tensors;

  void list(const std::string& listed_name) {
    const auto& [name, data] = *values.find(listed_name);
    for (const fractile::Tensor& tensor : fractile::tensors_in(data)) {
      tensors.push_back({name.c_str(), static_cast<int32_t>(tensor.dtype()),
                         static_cast<int32_t>(tensor.shape().size()), tensor.shape().data(), tensor.data()});
    }
  }
  static FractileResults* of(const std::string& name, const fractile::Data& data) {
    auto made = std::make_unique<FractileResults>(FractileResults{{{name, data}}});
    made->list(name);
    return made.release();
  }
};

struct FractileGenerateOptions : fractile::GenerateOptions {};

struct FractileGenerator {
  fractile::Generator generator;
  fractile::Cancellations cancellations;
};

struct FractileGeneration {
  fractile::Generation generation;
  fractile::Cancellations cancellations;
};

const char* fractile_version() { return FRACTILE_VERSION; }

const char* fractile_last_error() { return fractile::last_error.c_str(); }

FractileStatus fractile_options_create(FractileOptions** options) {
  return status_of([&] {
    FractileOptions*& made = *required(options, "options");
    made = new FractileOptions;
  });
}

FractileStatus fractile_options_set(FractileOptions* options, const char* key, const char* value) {
  return status_of(
      [&] { fractile::set_option(*required(options, "options"), required(key, "key"), required(value, "value")); });
}

FractileStatus fractile_options_set_shape(FractileOptions* options, const char* input, const int64_t* shape,
                                          size_t rank) {
  return status_of([&] {
    const int64_t* extents = rank > 0 ? required(shape, "shape") : shape;
    required(options, "options")->shapes[required(input, "input")].assign(extents, extents + rank);
  });
}

void fractile_options_destroy(FractileOptions* options) { delete options; }

FractileStatus fractile_session_open(const char* path, const FractileOptions* options, FractileSession** session) {
  return status_of([&] {
    *required(session, "session") = nullptr;
    *session = new FractileSession{
        fractile::Session(required(path, "path"), options != nullptr ? *options : FractileOptions())};
  });
}

FractileStatus fractile_session_open_bytes(const void* bytes, size_t size, const FractileOptions* options,
                                           FractileSession** session) {
  return status_of([&] {
    *required(session, "session") = nullptr;
    const std::span contents(static_cast<const std::byte*>(required(bytes, "bytes")), size);
    *session = new FractileSession{fractile::Session(contents, options != nullptr ? *options : FractileOptions())};
  });
}

void fractile_session_destroy(FractileSession* session) { delete session; }

const FractileTensor* fractile_session_inputs(const FractileSession* session, size_t* count) {
  return listed(session != nullptr ? &session->inputs.tensors : nullptr, count);
}

const FractileTensor* fractile_session_outputs(const FractileSession* session, size_t* count) {
  return listed(session != nullptr ? &session->outputs.tensors : nullptr, count);
}

FractileStatus fractile_session_run(const FractileSession* session, const FractileTensor* inputs, size_t input_count,
                                    FractileResults** results) {
  return status_of([&] {
    *required(results, "results") = nullptr;
    const fractile::Session& model = required(session, "session")->session;
    const std::span given(input_count > 0 ? required(inputs, "inputs") : inputs, input_count);
    auto made = std::make_unique<FractileResults>(FractileResults{model.run(fractile::named_inputs(model, given))});
    for (const fractile::ValueInfo& info : model.outputs()) made->list(info.name);
    *results = made.release();
  });
}

void fractile_session_cancel(const FractileSession* session) {
  if (session != nullptr) session->session.cancel();
}

FractileStatus fractile_session_save(const FractileSession* session, const char* path) {
  return status_of([&] { required(session, "session")->session.save(required(path, "path")); });
}

FractileStatus fractile_session_trim(const FractileSession* session) {
  return status_of([&] { required(session, "session")->session.trim(); });
}

const FractileTensor* fractile_results_tensors(const FractileResults* results, size_t* count) {
  return listed(results != nullptr ? &results->tensors : nullptr, count);
}

void fractile_results_destroy(FractileResults* results) { delete results; }

FractileStatus fractile_generator_open(const char* path, const FractileOptions* options, int64_t max_length,
                                       FractileGenerator** generator) {
  return status_of([&] {
    *required(generator, "generator") = nullptr;
    *generator = new FractileGenerator{
        fractile::Generator(required(path, "path"), options != nullptr ? *options : FractileOptions(), max_length)};
  });
}

FractileStatus fractile_generator_save(const FractileGenerator* generator, const char* path) {
  return status_of([&] { required(generator, "generator")->generator.save(required(path, "path")); });
}

void fractile_generator_destroy(FractileGenerator* generator) { delete generator; }

void fractile_generator_cancel(const FractileGenerator* generator) {
  if (generator != nullptr) generator->cancellations.add();
}

FractileStatus fractile_generate_options_create(FractileGenerateOptions** options) {
  return status_of([&] {
    FractileGenerateOptions*& made = *required(options, "options");
    made = new FractileGenerateOptions;
  });
}

FractileStatus fractile_generate_options_set(FractileGenerateOptions* options, const char* key, const char* value) {
  return status_of(
      [&] { fractile::set_option(*required(options, "options"), required(key, "key"), required(value, "value")); });
}

FractileStatus fractile_generate_options_set_stop(FractileGenerateOptions* options, const int64_t* tokens,
                                                  size_t count) {
  return status_of([&] { required(options, "options")->stop = fractile::tokens_at(tokens, count, "tokens"); });
}

void fractile_generate_options_destroy(FractileGenerateOptions* options) { delete options; }

FractileStatus fractile_generator_generate(const FractileGenerator* generator, const int64_t* prompt, size_t length,
                                           const FractileGenerateOptions* options, FractileGeneration** generation) {
  return status_of([&] {
    *required(generation, "generation") = nullptr;
    const auto& [model, cancellations] = *required(generator, "generator");
    *generation = new FractileGeneration{model.generate(fractile::tokens_at(prompt, length, "prompt"),
                                                        options != nullptr ? *options : FractileGenerateOptions()),
                                         cancellations};
  });
}

FractileStatus fractile_generation_next(FractileGeneration* generation, int64_t* token) {
  return status_of([&] {
    *required(token, "token") = -1;
    auto& [started, cancellations] = *required(generation, "generation");
    *token = started.next(cancellations.from_now()).value_or(-1);
  });
}

void fractile_generation_destroy(FractileGeneration* generation) { delete generation; }

FractileStatus fractile_generator_generate_batch(const FractileGenerator* generator, const int64_t* const* prompts,
                                                 const size_t* lengths, size_t count,
                                                 const FractileGenerateOptions* options, FractileResults** results) {
  return status_of([&] {
    *required(results, "results") = nullptr;
    const auto& [model, cancellations] = *required(generator, "generator");
    std::vector<std::vector<fractile::Token>> given(count);
    for (size_t i = 0; i < count; ++i)
      given[i] = fractile::tokens_at(required(prompts, "prompts")[i], required(lengths, "lengths")[i], "a prompt");
    std::vector<fractile::Tensor> answers;
    for (const std::vector<fractile::Token>& answer : model.generate_batch(
             given, options != nullptr ? *options : FractileGenerateOptions(), cancellations.from_now()))
      answers.push_back(fractile::make_tensor({std::ssize(answer)}, answer));
    *results = FractileResults::of("tokens", answers);
  });
}

FractileStatus fractile_generator_logits(const FractileGenerator* generator, const int64_t* tokens, size_t length,
                                         FractileResults** results) {
  return status_of([&] {
    *required(results, "results") = nullptr;
    const auto& [model, cancellations] = *required(generator, "generator");
    *results = FractileResults::of(
        "logits", model.logits(fractile::tokens_at(tokens, length, "tokens"), cancellations.from_now()));
  });
}
