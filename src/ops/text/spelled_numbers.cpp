#include "ops/text/spelled_numbers.hpp"

#include <charconv>
#include <cmath>
#include <optional>

#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

template <class T>
std::optional<T> parsed(std::string_view word) {
  T value{};
  const auto [end, failure] = std::from_chars(word.data(), word.data() + word.size(), value);
  return failure == std::errc() && end == word.data() + word.size() ? std::optional(value) : std::nullopt;
}

std::string_view without_padding_and_plus(std::string_view word) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  word = word.substr(0, word.find_last_not_of(kSpace) + 1);
  word.remove_prefix(word.empty() ? 0 : word.find_first_not_of(kSpace));
  return word.starts_with('+') && !word.starts_with("+-") ? word.substr(1) : word;
}

// Floats have the 8 digits that ONNX Runtime gives them.
template <class T>
std::string spelled(T value) {
  if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else {
    return std::isnan(value) ? "NaN" : std::isinf(value) ? (value < 0 ? "-INF" : "INF") : text("{:.8g}", value);
  }
}

// A Cast from or to strings.
struct StringCast : Named<"fractile.StringCast"> {
  DType to = DType::kString;

  Traits traits() const override { return {.takes_strings = true}; }
  void attributes(AttributeVisitor& visit) override {
    visit.required("to", to);
    visit.ignore("saturate");
    visit.ignore("round_mode");
  }

  void infer(Inference& facts) const override {
    if (to == DType::kUndefined) throw invalid_model("attribute \"to\" names no element type");
    facts.set_dtype(0, to);
    facts.set(0, to, facts.shape(0));
  }

  void reference(Evaluation& tensors) const override {
    if (to != DType::kString) return parse_numbers(tensors.input(0), tensors.output(0));
    StringRef* y = strings_in(tensors.output(0)).data();
    with_wide_type(tensors.input(0).dtype, [&]<class T>(T) {
      for (const T value : tensors.read<T>(0)) *y++ = tensors.new_string(spelled(value));
    });
  }
};

}  // namespace

void parse_numbers(const TensorView& strings, const TensorView& numbers) {
  const DType to = numbers.dtype;
  const Overflow overflow = bit_width(to) == 8 ? Overflow::kSaturate : Overflow::kInfinity;
  std::byte* y = numbers.bytes();
  const auto store = [&]<class T>(const std::optional<T>& value) {
    if (value) convert(dtype_of<T>(), &*value, to, y, 1, overflow);
    return value.has_value();
  };
  for (const std::string_view string : strings_in(strings)) {
    const std::string_view word = without_padding_and_plus(string);
    // A double would round a long integer.
    const bool is_integral = !is_float(to) && (store(parsed<int64_t>(word)) || store(parsed<std::uint64_t>(word)));
    if (!is_integral && !store(parsed<double>(word)))
      throw invalid_argument("\"{:.40}\" cannot be read as {}", string, to);
    y += size_of(to);
  }
}

void register_spelled_numbers_ops(OpRegistry& registry) { registry.add<StringCast>(); }

}  // namespace fractile
