// Operators that give one element for each string, or for each pair of strings.
#include <bit>
#include <cstring>

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/runs.hpp"
#include "ops/text/regex.hpp"

namespace fractile {
namespace {

// With NumPy's broadcasting.
struct OnPairs : Op {
  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .takes_strings = true}; }

  static void infer_as(Inference& facts, DType dtype) {
    for (const size_t input : {0, 1}) require_dtype(facts, input, DType::kString);
    facts.set_dtype(0, dtype);
    facts.set(0, dtype, broadcast_shapes(facts.shape(0), facts.shape(1)));
  }

  template <class Result, class Combine>
  static void map_pairs(Evaluation& tensors, Combine combine) {
    const std::span<const StringRef> a = strings_in(tensors.input(0));
    const std::span<const StringRef> b = strings_in(tensors.input(1));
    const TensorView& y = tensors.output(0);
    for_each_run(y.shape, {tensors.input(0).shape, tensors.input(1).shape}, [&](const Run& run) {
      for (int64_t i = 0; i < run.length; ++i) {
        const auto place = [&](size_t input) {
          return run.operands[input].offset + (run.operands[input].repeats ? 0 : i);
        };
        static_cast<Result*>(y.data)[run.start + i] = combine(a[place(0)], b[place(1)]);
      }
    });
  }
};

struct StringConcat : Named<"StringConcat", OnPairs> {
  void infer(Inference& facts) const override { infer_as(facts, DType::kString); }
  void reference(Evaluation& tensors) const override {
    map_pairs<StringRef>(tensors, [&](std::string_view a, std::string_view b) { return tensors.new_string(a, b); });
  }
};

struct StringEqual : Named<"fractile.StringEqual", OnPairs> {
  void infer(Inference& facts) const override { infer_as(facts, DType::kBool); }
  void reference(Evaluation& tensors) const override {
    map_pairs<bool>(tensors, [](std::string_view a, std::string_view b) { return a == b; });
  }
};

struct RegexFullMatch : Named<"RegexFullMatch"> {
  std::string pattern;
  std::unique_ptr<const RE2> regex;

  Traits traits() const override { return {.takes_strings = true}; }
  void attributes(AttributeVisitor& visit) override {
    visit("pattern", pattern);
    if (visit.is_reading()) regex = compile_regex(pattern);
  }

  void infer(Inference& facts) const override {
    require_dtype(facts, 0, DType::kString);
    facts.set_dtype(0, DType::kBool);
    facts.set(0, DType::kBool, facts.shape(0));
  }

  void reference(Evaluation& tensors) const override {
    bool* y = tensors.write<bool>(0).data();
    for (const std::string_view string : strings_in(tensors.input(0)))
      *y++ = RE2::FullMatch(re2::StringPiece(string.data(), string.size()), *regex);
  }
};

// Austin Appleby's MurmurHash3_x86_32.
std::uint32_t murmur_hash(std::string_view bytes, std::uint32_t hash) {
  const auto scrambled = [&](size_t first, size_t count) {
    std::uint32_t word = 0;
    std::memcpy(&word, bytes.data() + first, count);
    return std::rotl(word * 0xCC9E2D51U, 15) * 0x1B873593U;
  };
  size_t at = 0;
  for (; at + 4 <= bytes.size(); at += 4) hash = std::rotl(hash ^ scrambled(at, 4), 13) * 5 + 0xE6546B64U;
  hash ^= scrambled(at, bytes.size() - at) ^ static_cast<std::uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85EBCA6BU;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35U;
  return hash ^ hash >> 16;
}

// Of the characters of a string, or the bytes of a number.
struct MurmurHash3 : Named<"com.microsoft.MurmurHash3"> {
  int64_t seed = 0;
  bool positive = true;

  Traits traits() const override { return {.zero_sign_inputs = 0b1, .takes_strings = true}; }
  void attributes(AttributeVisitor& visit) override {
    visit("seed", seed);
    visit("positive", positive);
  }

  void infer(Inference& facts) const override {
    const DType dtype = positive ? DType::kUInt32 : DType::kInt32;
    facts.set_dtype(0, dtype);
    facts.set(0, dtype, facts.shape(0));
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& x = tensors.input(0);
    const size_t bytes = size_of(x.dtype);
    const auto strings = x.dtype == DType::kString ? strings_in(x) : std::span<StringRef>();
    const std::span y(static_cast<std::uint32_t*>(tensors.output(0).data), x.size());
    for (size_t i = 0; i < y.size(); ++i) {
      const std::string_view key =
          strings.empty() ? std::string_view(static_cast<const char*>(x.data) + i * bytes, bytes) : strings[i];
      y[i] = murmur_hash(key, static_cast<std::uint32_t>(seed));
    }
  }
};

}  // namespace

void register_each_string_ops(OpRegistry& registry) {
  registry.add<StringConcat, StringEqual, RegexFullMatch, MurmurHash3>();
}

}  // namespace fractile
