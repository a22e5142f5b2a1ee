// Every micro-kernel that the CPU has, through the layers that call it. `./dev x86` and `./dev neon` run these tests on
// emulated CPUs that have them all, so the sizes are small.
#include <cstdlib>
#include <map>

#include "kernels/attention/bfloat16.hpp"
#include "kernels/each_form.hpp"
#include "kernels/gemm/low_precision/float_layer.hpp"
#include "kernels/gemm/low_precision/panels.hpp"
#include "kernels/integer/layer.hpp"

namespace fractile::kernels::numbers {
namespace {

using Floats = std::vector<float>;
using Bytes = std::vector<std::uint8_t>;
using enum Encoding::Scheme;

Encoding in_blocks(int bits, int block = 32, bool meets_int8 = true) {
  return {kBlocks, bits == 4 ? DType::kUInt4 : DType::kUInt8, 1, block, {}, DType::kFloat32, meets_int8};
}

template <class T>
std::vector<T> draw(int64_t size, int64_t low, int64_t high, Random& random) {
  std::vector<T> values(size);
  for (T& value : values) value = static_cast<T>(random.between(low, high));
  return values;
}

ConvProblem window(int64_t channels, int64_t outputs, const ConvAxis& height, const ConvAxis& width) {
  ConvProblem problem = as_pointwise(1, outputs, channels);
  problem.height = height;
  problem.width = width;
  return problem;
}

// They have tiles of each height and both widths, tiles that pass the end of an image's row, and segments that end
// before, at and after 16 steps.
std::vector<ConvProblem> problems() {
  return {as_pointwise(1, 70, 64),
          as_pointwise(19, 9, 3),
          as_pointwise(23, 97, 69),
          as_pointwise(11, 20, 272),
          window(3, 17, {7, 4, 3, 2, 1, 1}, {9, 5, 3, 2, 1, 1}),
          window(72, 7, {2, 2, 2, 1, 1, 1}, {20, 19, 2, 1, 2, 1})};
}

std::string describe(const ConvProblem& p) { return text("{} channels to {}", p.in_channels, p.out_channels); }
int64_t input_size(const ConvProblem& p) { return p.height.input * p.width.input * p.in_channels; }
int64_t filter_size(const ConvProblem& p) { return p.out_channels * p.in_channels * p.taps(); }
int64_t output_size(const ConvProblem& p) { return p.height.output * p.width.output * p.out_channels; }

Floats convolve(const ConvProblem& p, const Floats& image, const Floats& filter) {
  const auto source = [](const ConvAxis& axis, int64_t output, int64_t tap) {
    const int64_t at = output * axis.stride + tap * axis.dilation - axis.pad_begin;
    return at < axis.input ? at : -1;
  };
  const int64_t taps = p.taps();
  Floats result(output_size(p));
  for (int64_t i = 0; i < std::ssize(result); ++i) {
    double sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t y = source(p.height, i / p.out_channels / p.width.output, tap / p.width.kernel);
      const int64_t x = source(p.width, i / p.out_channels % p.width.output, tap % p.width.kernel);
      if (y < 0 || x < 0) continue;
      const float* pixel = &image[(y * p.width.input + x) * p.in_channels];
      const float* weights = &filter[i % p.out_channels * p.in_channels * taps + tap];
      for (int64_t c = 0; c < p.in_channels; ++c) sum += double{pixel[c]} * weights[c * taps];
    }
    result[i] = static_cast<float>(sum);
  }
  return result;
}

// Relative to the greatest magnitude. NaN if any element is.
float greatest_error(const Floats& actual, const Floats& expected) {
  float error = 0, peak = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i])) return NAN;
    error = std::max(error, std::abs(actual[i] - expected[i]));
    peak = std::max(peak, std::abs(expected[i]));
  }
  return error / peak;
}

Buffer workspace_of(const auto& layer) { return Buffer(ceil_div(layer.workspace_bytes(), sizeof(float))); }

Floats run(const Encoding& encoding, const ConvProblem& problem, const Floats& image, const EncodedWeight& filter) {
  const PanelForm form(encoding, problem);
  const auto packed = allocate_pages(float_layer_filter_bytes(form));
  pack_float_layer_filter(form, filter, packed.get());
  const FloatLayer layer(encoding, problem, 1, Threads(1));
  Floats output(output_size(problem), NAN);
  layer.run({.input = image.data(), .filter = reinterpret_cast<float*>(packed.get()), .output = output.data()},
            workspace_of(layer).data());
  return output;
}

EncodedWeight encode(const Encoding& encoding, const ConvProblem& p, const Floats& filter) {
  return encode_weight(make_tensor({p.out_channels, p.in_channels, p.taps()}, filter), encoding);
}

// The filter as it reads back from the micro-kernel's panels.
Floats unpacked(const Encoding& encoding, const ConvProblem& p, const EncodedWeight& filter) {
  const PanelForm form(encoding, p);
  const auto packed = allocate_pages(float_layer_filter_bytes(form));
  pack_float_layer_filter(form, filter, packed.get());
  Floats weights(filter_size(p)), row(p.in_channels);
  for (int64_t i = 0, taps = p.taps(); i < p.out_channels * taps; ++i) {
    decode_float_layer_filter(form, packed.get(), i / taps, i % taps, row.data());
    for (int64_t c = 0; c < p.in_channels; ++c) weights[(i / taps * p.in_channels + c) * taps + i % taps] = row[c];
  }
  return weights;
}

TEST(MicroKernels, SumCodesExactly) {
  Random random;
  int variant = 0;
  for (const ConvProblem& p : problems()) {
    SCOPED_TRACE(describe(p));
    const Coding coding{1, static_cast<int>(random.between(0, 127)), variant % 2 == 1};
    const auto filter_zero = static_cast<std::int8_t>(variant++ % 3 == 0 ? 0 : -5);
    Bytes image = draw<std::uint8_t>(input_size(p), 0, 255, random);
    auto filter = draw<std::int8_t>(filter_size(p), -128, 127, random);
    // Two such products would saturate 16 bits.
    std::fill_n(image.begin(), p.in_channels, coding.is_signed ? 127 : 255);
    std::fill_n(filter.begin(), p.in_channels * p.taps(), -128);
    Floats x, w;
    for (const int code : image)
      x.push_back((coding.is_signed ? static_cast<std::int8_t>(code) : code) - coding.zero_point);
    for (const int code : filter) w.push_back(code - filter_zero);
    const Floats sums = convolve(p, x, w);
    const std::vector<std::int32_t> expected(sums.begin(), sums.end());  // They are below 2^24.
    on_each_form([&] {
      const IntegerProblem problem{.conv = p, .signed_weights = true};
      const auto packed = allocate_pages(IntegerFilter(problem).bytes());
      IntegerFilter(problem).pack(filter.data(), true, packed.get());
      const std::unique_ptr<const IntegerLayer> layer = make_integer_layer(problem, Threads(1));
      std::vector<std::int32_t> actual(expected.size());
      layer->run({.input = image.data(),
                  .input_coding = coding,
                  .filter = packed.get(),
                  .weight_zero_points = &filter_zero,
                  .output = actual.data()},
                 workspace_of(*layer).data());
      EXPECT_EQ(actual, expected);
    });
  }
}

// bfloat16 holds these integers, and float32 their sums. For integers, every micro-kernel must give the bits of the
// portable one, whose rounding has a test of its own.
TEST(MicroKernels, ConvolveRoundedFloats) {
  constexpr Encoding kHalves{kBFloat16, DType::kBFloat16, 1};
  constexpr std::pair<Encoding, float> kIntegers[] = {
      {{kRotated, DType::kInt8, 1}, 0.02},
      {{kRotated, DType::kInt16, 1}, 0.001},
      {{.scheme = kRotated, .codes = DType::kInt8, .axis = 1, .has_short_sums = true}, 0.025},
      {{.scheme = kBlocks,
        .codes = DType::kUInt4,
        .axis = 1,
        .block = 64,
        .scales = DType::kBFloat16,
        .meets_int8 = true,
        .is_rotated = true},
       0.15}};
  Random random;
  for (const ConvProblem& p : problems()) {
    SCOPED_TRACE(describe(p));
    const Floats image = draw<float>(input_size(p), -200, 200, random);
    const Floats filter = draw<float>(filter_size(p), -200, 200, random);
    const Floats expected = convolve(p, image, filter);
    const EncodedWeight halves = encode(kHalves, p, filter);
    on_each_form([&] {
      EXPECT_EQ(run(kHalves, p, image, halves), expected);
      EXPECT_EQ(unpacked(kHalves, p, halves), filter);
    });
    for (const auto& integers : kIntegers) {
      const EncodedWeight codes = encode(integers.first, p, filter);
      Floats portable;
      on_each_form([&] {
        const Floats actual = run(integers.first, p, image, codes);
        if (cpu_features() == kAnyCpu) {
          EXPECT_LT(greatest_error(portable = actual, expected), integers.second);
        }
        EXPECT_EQ(actual, portable);
        EXPECT_LT(greatest_error(unpacked(integers.first, p, codes), filter), 2 * integers.second);
      });
    }
  }
}

TEST(MicroKernels, MultiplyBlocksOfCodes) {
  struct Case {
    int64_t m, n, k;
    int block;
    Encoding::Offsets offsets;
  };
  using enum Encoding::Offsets;
  Random random;
  for (const auto [m, n, k, block, offsets] :
       {Case{23, 70, 60, 32, kMiddle}, Case{3, 35, 48, 16, kZeroPoints}, Case{10, 9, 256, 128, kFloats},
        Case{1, 151, 64, 32, kZeroPoints}, Case{2, 140, 70, 64, kMiddle}}) {
    // With a peak of 127 in each block, rounding to int8 changes nothing but for the block's power of two.
    Floats a = draw<float>(m * k, -127, 127, random);
    for (int64_t i = 0; i < m * k; ++i) a[i] = std::ldexp(i % k % block == 0 ? 127 : a[i], (i / k + i % k / block) % 3);
    const int64_t blocks = ceil_div(k, block);
    for (const int bits : {4, 8}) {
      SCOPED_TRACE(text("{} bits in blocks of {}", bits, block));
      const Bytes codes = draw<std::uint8_t>(n * blocks * block * bits / 8, 0, 255, random);
      const Bytes zero_points = draw<std::uint8_t>(n * blocks, 0, (1 << bits) - 1, random);
      const Floats scales = draw<float>(n * blocks, 1, 9, random);
      const Floats shifts = draw<float>(n * blocks, -50, 50, random);
      Floats b(n * k);
      for (int64_t i = 0; i < n * k; ++i) {
        const int64_t at = i / k * blocks * block + i % k, j = at / block;
        const int code = bits == 8 ? codes[at] : codes[at / 2] >> (at % 2 * 4) & 15;
        b[i] = offsets == kFloats ? code * scales[j] + shifts[j]
                                  : (code - (offsets == kMiddle ? 1 << (bits - 1) : zero_points[j])) * scales[j];
      }
      const ConvProblem p = as_pointwise(m, n, k);
      const Floats expected = convolve(p, a, b);
      EncodedWeight weight{make_tensor({n, blocks, block * bits / 8}, codes), make_tensor({n, blocks}, scales)};
      if (offsets != kMiddle) {
        weight.offsets = offsets == kFloats ? make_tensor({n, blocks}, shifts) : make_tensor({n, blocks}, zero_points);
      }
      on_each_form([&, block = block, offsets = offsets] {
        for (const bool meets_int8 : {true, false}) {
          Encoding encoding = in_blocks(bits, block, meets_int8);
          encoding.offsets = offsets;
          if (!meets_int8 && cpu_features() != kAnyCpu) continue;
          EXPECT_LT(greatest_error(run(encoding, p, a, weight), expected), 2e-6);
        }
      });
    }
  }
}

TEST(MicroKernels, GiveARowTheSameBitsInAnyBatch) {
  Random random;
  const ConvProblem p = as_pointwise(16, 20, 160);
  Floats a(input_size(p)), b(filter_size(p));
  for (Floats* matrix : {&a, &b}) std::ranges::generate(*matrix, [&] { return random.value(); });
  for (const Encoding& encoding : {Encoding{kBFloat16, DType::kBFloat16, 1}, Encoding{kRotated, DType::kInt8, 1}}) {
    const EncodedWeight weight = encode(encoding, p, b);
    on_each_form([&] {
      const Floats all = run(encoding, p, a, weight);
      EXPECT_EQ(run(encoding, as_pointwise(1, 20, 160), a, weight), Floats(all.begin(), all.begin() + 20));
    });
  }
}

TEST(MicroKernels, Attend) {
  constexpr int64_t kQueries = 27, kKeys = 70, kSize = 18;
  constexpr HeadStrides kRows{.row = kSize};
  const AttentionProblem p{1, 1, 1, kQueries, kKeys, kSize, kSize, 1.0F / 16, kRows, kRows, kRows, kRows};
  Random random;
  const Floats query = draw<float>(kQueries * kSize, -4, 4, random);
  const Floats key = draw<float>(kKeys * kSize, -4, 4, random);
  const Floats value = draw<float>(kKeys * kSize, -100, 100, random);
  Floats weights = convolve(as_pointwise(kQueries, kKeys, kSize), query, key);
  Floats expected(query.size());
  for (int64_t q = 0; q < kQueries; ++q) {
    float total = 0;
    for (float& weight : std::span(weights).subspan(q * kKeys, kKeys)) total += weight = std::exp(weight * p.scale);
    for (int64_t i = 0; i < kKeys * kSize; ++i) {
      expected[q * kSize + i % kSize] += weights[q * kKeys + i / kSize] / total * value[i];
    }
  }
  on_each_form([&] {
    const BFloat16Attention attention(p, Threads(1));
    Floats actual(expected.size(), NAN);
    attention.run({query.data(), key.data(), value.data(), nullptr, actual.data()}, workspace_of(attention).data());
    EXPECT_LT(greatest_error(actual, expected), 0x1p-8);  // Only the weights are rounded.
  });
}

TEST(MicroKernels, SuitTheCpu) {
  const std::map<std::string, std::string> choices = {
      {"sapphire_rapids", "tdpbf16ps, tdpbusd, tdpbsud, tdpbsud"},
      {"sapphire_rapids+no-amx", "widened bfloat16, vpdpbusd, vpdpbusd, vpdpbusd"},
      {"arrow_lake", "widened bfloat16, vex vpdpbusd, vex vpdpbusd, vex vpdpbusd"},
      {"corei7_skylake_x", "widened bfloat16, widened int8, pairs of bytes, pairs of bytes"},
      {"max", "bfmmla, smmla, usmmla, usmmla"},
      {"neoverse-n1", "widened bfloat16, sdot, sdot, sdot"},
      {"cortex-a53", "widened bfloat16, widened int8, pairs of bytes, pairs of bytes"}};
  const char* variable = std::getenv("FRACTILE_TEST_CPU");
  if (variable == nullptr) GTEST_SKIP() << "the CPU is not an emulated one";
  const std::string cpu = variable;
  const Encoding encodings[] = {{kBFloat16}, kIntegerWeights, in_blocks(4), in_blocks(8)};
  const auto name = [&](int i) { return micro_kernel(encodings[i]).name; };
  EXPECT_EQ(text("{}, {}, {}, {}", name(0), name(1), name(2), name(3)), choices.at(cpu));
  if (cpu != "sapphire_rapids" && cpu != "max") return;

  // On these two, the other tests run every row that needs an extension.
  std::set<const Tiles& (*)()> reached;
  on_each_form([&] {
    for (const Encoding& encoding : encodings) reached.insert(micro_kernel(encoding).tiles);
    reached.insert(micro_kernel({kRotated, DType::kInt16}).tiles);
  });
  for (const MicroKernel& row : micro_kernels()) {
    const bool is_portable = (row.needs & ~(kHasNeon | kHasAvx512)) == 0;
    EXPECT_TRUE(is_portable || reached.contains(row.tiles)) << row.name;
  }
}

}  // namespace
}  // namespace fractile::kernels::numbers
