// Pack and Unpack, for codes that are narrower than the words which store them.
#include <bit>

#include "ops/operands.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// Each `group_size` codes are the digits, in base `radix`, of one number. The numbers of a line follow each other
// without gaps, lowest bit first.
struct DigitGroups {
  int64_t radix = 0;
  int64_t group_size = 1;
  int64_t width_bits = 0;

  Dim word_count(const Dim& codes, DType word) const {
    return ceil_div(ceil_div(codes, Dim(group_size)) * width_bits, Dim(bit_width(word)));
  }
};

struct Packing : Op {
  int64_t axis = -1;
  std::optional<int64_t> bits;
  std::optional<int64_t> radix;
  std::optional<int64_t> group_size;

  void attributes(AttributeVisitor& visit) override {
    visit("axis", axis);
    visit("bits", bits);
    visit("radix", radix);
    visit("group_size", group_size);
  }

  DigitGroups groups() const {
    if (bits && !radix && !group_size && *bits >= 1 && *bits <= 8) return {int64_t{1} << *bits, 1, *bits};
    if (bits || !radix || !group_size || *radix < 2 || *radix > 256 || *group_size < 1) {
      throw invalid_model("it needs either \"bits\" from 1 to 8, or a \"radix\" from 2 to 256 and a \"group_size\"");
    }
    int64_t numbers = 1;
    for (int64_t digit = 0; digit < *group_size; ++digit) numbers = checked_mul(numbers, *radix);
    return {*radix, *group_size, static_cast<int64_t>(std::bit_width(static_cast<std::uint64_t>(numbers - 1)))};
  }

  static void require_word(DType dtype) {
    if (dtype != DType::kUInt8 && dtype != DType::kUInt32) {
      throw invalid_model("words must be uint8 or uint32, but are {}", dtype);
    }
  }

  // The bits of one line of words.
  struct BitLine {
    int64_t first_word;
    int64_t stride;
    int64_t word_bits;
    int64_t word(int64_t bit) const { return first_word + bit / word_bits * stride; }
  };

  // Calls visit(line, first_bit, first_code, code_count) for each group. Its codes are `line.stride` apart.
  void for_each_group(const Shape& codes, const TensorView& words,
                      FunctionRef<void(const BitLine&, int64_t, int64_t, int64_t)> visit) const {
    if (codes.product() == 0) return;
    const DigitGroups format = groups();
    const size_t along = resolve_axis(axis, codes.size());
    const auto [outer, extent, inner] = AxisSplit(codes, along);
    for (int64_t index = 0; index < outer * inner; ++index) {
      const BitLine line{index / inner * words.shape[along] * inner + index % inner, inner, bit_width(words.dtype)};
      for (int64_t code = 0, bit = 0; code < extent; code += format.group_size, bit += format.width_bits) {
        visit(line, bit, (index / inner * extent + code) * inner + index % inner,
              std::min(format.group_size, extent - code));
      }
    }
  }
};

struct Pack : Named<"Pack", Packing> {
  DType output_type = DType::kUInt8;

  void attributes(AttributeVisitor& visit) override {
    Packing::attributes(visit);
    visit("output_type", output_type);
  }

  void infer(Inference& facts) const override {
    const DigitGroups format = groups();
    require_dtype(facts, 0, DType::kUInt8);
    require_word(output_type);
    facts.set_dtype(0, output_type);
    Dims shape = facts.shape(0);
    Dim& extent = shape[resolve_axis(axis, shape.size())];
    extent = format.word_count(extent, output_type);
    facts.set(0, output_type, shape);
  }

  void reference(Evaluation& tensors) const override {
    const DigitGroups format = groups();
    const auto codes = tensors.read<std::uint8_t>(0);
    const auto words = tensors.write<std::uint32_t>(0);
    std::ranges::fill(words, 0);
    const auto pack = [&](const BitLine& line, int64_t bit, int64_t first, int64_t count) {
      std::uint64_t number = 0;
      for (int64_t digit = count; digit-- > 0;) {
        const int code = codes[first + digit * line.stride];
        if (code >= format.radix) throw invalid_argument("code {} is not below {}", code, format.radix);
        number = number * format.radix + code;
      }
      for (; number != 0; number >>= 1, ++bit) words[line.word(bit)] |= (number & 1) << bit % line.word_bits;
    };
    for_each_group(tensors.input(0).shape, tensors.output(0), pack);
  }
};

// Inputs: words, the number of codes in a line.
struct Unpack : Named<"Unpack", Packing> {
  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .shape_inputs = 0b10}; }

  void infer(Inference& facts) const override {
    const DigitGroups format = groups();
    require_word(facts.dtype(0));
    facts.set_dtype(0, DType::kUInt8);
    const Dim count = scalar_extent(facts, 1);
    Dims shape = facts.shape(0);
    Dim& extent = shape[resolve_axis(axis, shape.size())];
    unify(extent, format.word_count(count, facts.dtype(0)), "the words given and the words needed");
    extent = count;
    facts.set(0, DType::kUInt8, shape);
  }

  void reference(Evaluation& tensors) const override {
    const DigitGroups format = groups();
    const auto words = tensors.read<std::uint32_t>(0);
    const auto codes = tensors.write<std::uint8_t>(0);
    const auto unpack = [&](const BitLine& line, int64_t first_bit, int64_t first, int64_t count) {
      std::uint64_t number = 0;
      for (int64_t bit = first_bit + format.width_bits; bit-- > first_bit;) {
        number = number << 1 | (words[line.word(bit)] >> bit % line.word_bits & 1);
      }
      for (int64_t digit = 0; digit < count; ++digit, number /= format.radix) {
        codes[first + digit * line.stride] = number % format.radix;
      }
    };
    for_each_group(tensors.output(0).shape, tensors.input(0), unpack);
  }
};

}  // namespace

void register_packed_codes_ops(OpRegistry& registry) { registry.add<Pack, Unpack>(); }

}  // namespace fractile
