#include "support.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/shape.hpp"
#include "fractile/fractile.hpp"

namespace fractile::fuzz {
namespace {

constexpr int kMostCancellationChecks = 100;  // A Loop may be endless.

Tensor sample(DType dtype, const std::vector<int64_t>& shape) {
  Tensor tensor(dtype, shape);
  if (dtype == DType::kString) {
    constexpr std::array<std::string_view, 5> kWords{"a", "-12", "", " Zo\u00EB, a b", "b"};
    std::vector<std::string_view> strings;
    while (std::ssize(strings) < tensor.size()) strings.push_back(kWords[strings.size() % kWords.size()]);
    return Tensor::of_strings(shape, strings);
  }
  std::memset(tensor.data(), 0, tensor.size_bytes());
  if (dtype == DType::kFloat32) {
    int count = 0;
    for (float& element : tensor.elements<float>()) element = static_cast<float>(count++ % 7 - 2) / 2;
  }
  return tensor;
}

void run(const Session& session, int64_t open_extent) {
  NamedData inputs;
  for (const ValueInfo& input : session.inputs()) {
    if (input.key_dtype != DType::kUndefined) {
      inputs[input.name] = Map{sample(input.key_dtype, {open_extent}), sample(input.dtype, {open_extent})};
      continue;
    }
    std::vector<int64_t> shape;
    for (const Dimension& dimension : input.shape.value_or(std::vector<Dimension>(2)))
      shape.push_back(dimension.extent < 0 ? open_extent : dimension.extent);
    const Tensor tensor = sample(input.dtype, shape);
    inputs[input.name] = input.is_sequence ? Data(std::vector{tensor, tensor}) : Data(tensor);
  }
  int checks = 0;
  session.run(inputs, {.is_cancelled = [&] { return ++checks > kMostCancellationChecks; }});
}

}  // namespace

void allow_refusal(FunctionRef<void()> body) {
  try {
    body();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kRuntime || std::strstr(error.what(), "internal error: ") == nullptr) return;
    std::fprintf(stderr, "%s\n", error.what());
    std::abort();
  }
}

void load_and_run(std::string_view bytes, const char* target) {
  allow_refusal([&] {
    const Session session(std::as_bytes(std::span(bytes)), {.target = target, .threads = 1, .seed = 1});
    session.explain();
    for (int64_t open_extent : {1, 6}) allow_refusal([&] { run(session, open_extent); });
  });
}

}  // namespace fractile::fuzz
