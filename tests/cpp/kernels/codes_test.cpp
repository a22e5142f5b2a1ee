// The kernels on 8-bit codes, against plain loops. `./dev x86` runs these on an emulated CPU, so the sizes are small.
#include <numeric>
#include <set>

#include "kernels/each_form.hpp"
#include "kernels/integer/band.hpp"
#include "kernels/integer/elementwise.hpp"
#include "kernels/integer/layer.hpp"

namespace fractile::kernels::numbers {
namespace {

using Bytes = std::vector<std::uint8_t>;

Bytes draw(int64_t size, Random& random, int low = 0, int high = 255) {
  Bytes codes(size);
  for (std::uint8_t& code : codes) code = static_cast<std::uint8_t>(random.between(low, high));
  return codes;
}

int centred(std::uint8_t code, const Coding& coding) { return code_at(&code, 0, coding.is_signed) - coding.zero_point; }
float decoded(std::uint8_t code, const Coding& coding) {
  return static_cast<float>(centred(code, coding)) * coding.scale;
}

std::uint8_t rounded(float quotient, const Coding& coding) {
  const float lowest = coding.is_signed ? -128 : 0;
  const float code = std::clamp(std::rint(quotient) + static_cast<float>(coding.zero_point), lowest, lowest + 255);
  return static_cast<std::uint8_t>(static_cast<int>(std::isnan(quotient) ? lowest : code));
}

std::uint8_t combined(const CodeArithmetic& op, std::uint8_t a, float b) {
  const volatile float x = decoded(a, op.a), y = b;  // Neither may fuse with the operation.
  const float result = op.kind == CodeArithmetic::Kind::kMul   ? x * y
                       : op.kind == CodeArithmetic::Kind::kAdd ? x + y
                                                               : x - y;
  return rounded(std::clamp(result, op.low, op.high) / op.y.scale, op.y);
}

ConvAxis axis(int64_t input, int64_t kernel = 1, int64_t stride = 1, int64_t dilation = 1) {
  return {input, ceil_div(input, stride), kernel, stride, dilation, (kernel - 1) * dilation / 2};
}

ConvProblem conv(int64_t inputs, int64_t outputs, int64_t groups, const ConvAxis& height, const ConvAxis& width) {
  return {1, inputs, outputs, groups, height, width, false, ImageLayout::kChannelsLast, ImageLayout::kChannelsLast};
}

std::vector<std::int32_t> sums_of(const ConvProblem& p, const Bytes& x, const Coding& of_x, const Bytes& w,
                                  const Coding& of_w) {
  std::vector<std::int32_t> sums(p.height.output * p.width.output * p.out_channels);
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    const int64_t pixel = i / p.out_channels;
    const int64_t output = i % p.out_channels;
    for (int64_t tap = 0; tap < p.taps(); ++tap) {
      const int64_t row =
          pixel / p.width.output * p.height.stride + tap / p.width.kernel * p.height.dilation - p.height.pad_begin;
      const int64_t column =
          pixel % p.width.output * p.width.stride + tap % p.width.kernel * p.width.dilation - p.width.pad_begin;
      if (row < 0 || row >= p.height.input || column < 0 || column >= p.width.input) continue;
      const int64_t first =
          (row * p.width.input + column) * p.in_channels + output / p.group_outputs() * p.group_inputs();
      for (int64_t c = 0; c < p.group_inputs(); ++c)
        sums[i] += centred(x[first + c], of_x) * centred(w[(output * p.group_inputs() + c) * p.taps() + tap], of_w);
    }
  }
  return sums;
}

void run_layer(const IntegerProblem& problem, const Bytes& weights, IntegerArguments arguments) {
  const IntegerFilter filter(problem);
  const auto packed = allocate(filter.bytes());
  filter.pack(weights.data(), true, packed.get());
  arguments.filter = packed.get();
  const auto layer = make_integer_layer(problem, Threads(1));
  layer->run(arguments, Buffer(static_cast<int64_t>(layer->workspace_bytes() / sizeof(float))).data());
}

TEST(Codes, LayersGiveTheCodesOfTheirExactSums) {
  Random random;
  int variant = 0;
  for (const ConvProblem& p :
       {conv(19, 19, 19, axis(5, 3), axis(18, 3)), conv(32, 32, 32, axis(7, 5, 2), axis(7, 5, 2)),
        conv(3, 3, 3, axis(4, 2, 1, 3), axis(9, 4, 3, 2)), conv(16, 32, 4, axis(4, 3), axis(5, 3)),
        conv(6, 18, 6, axis(3, 3), axis(3, 1)), conv(3, 72, 1, axis(7, 3, 2), axis(9, 3, 2)),
        conv(24, 96, 1, axis(3), axis(7)), conv(34, 10, 2, axis(5, 1, 2), axis(5, 1, 2))}) {
    SCOPED_TRACE(variant++);
    const Coding of_x{0.02F, 100, variant % 2 == 0};
    const Coding of_w{0.01F, variant % 3 == 0 ? 117 : 0, variant % 3 != 0};
    const Coding of_y{0.07F, 61, of_x.is_signed};
    const CodeArithmetic sum{.a = of_y, .b = of_x, .y = {0.11F, 30, of_x.is_signed}, .low = 0};
    const Bytes x = draw(p.height.input * p.width.input * p.in_channels, random);
    const Bytes w = draw(p.out_channels * p.group_inputs() * p.taps(), random);
    const std::vector<std::int32_t> sums = sums_of(p, x, of_x, w, of_w);
    const Bytes residual = draw(std::ssize(sums), random);
    Bytes codes, summed;
    for (size_t i = 0; i < sums.size(); ++i) {
      codes.push_back(rounded(static_cast<float>(sums[i]) * (of_x.scale * of_w.scale / of_y.scale), of_y));
      summed.push_back(combined(sum, codes[i], decoded(residual[i], of_x)));
    }
    const auto zero_point = static_cast<std::uint8_t>(of_w.zero_point);
    on_each_form([&] {
      IntegerProblem problem{p, 1, of_w.is_signed, of_w.zero_point == 0};
      problem.output = of_y.is_signed ? DType::kInt8 : DType::kUInt8;
      Bytes y(sums.size());
      run_layer(problem, w, {x.data(), of_x, nullptr, &of_w.scale, &zero_point, nullptr, nullptr, y.data(), of_y});
      EXPECT_EQ(y, codes);
      problem.sum.emplace(sum);
      y = residual;
      run_layer(problem, w, {x.data(), of_x, nullptr, &of_w.scale, &zero_point, nullptr, y.data(), y.data(), of_y});
      EXPECT_EQ(y, summed);
    });
  }
}

// The first rows follow the signs of the first columns, so that their sums reach the bound that the norms give.
TEST(BoundedSums, AreExactAtEachLevelWithOutliers) {
  const Isa before = active_isa();
  if (const std::vector<Isa> isas = supported_isas(); std::ranges::count(isas, Isa::kAvx2) == 0) GTEST_SKIP();
  set_active_isa(Isa::kAvx2);
  assume_features(kAnyCpu);
  Random random;
  std::set<int> levels;
  for (const ConvProblem& p : {conv(128, 200, 1, axis(1), axis(61)), conv(64, 40, 1, axis(6, 3), axis(9, 3)),
                               conv(40, 120, 1, axis(9, 3, 2), axis(9, 3, 2))}) {
    Bytes w(p.out_channels * p.in_channels * p.taps());
    for (std::uint8_t& code : w) code = static_cast<std::uint8_t>(random.pick({-128, 127}));
    const IntegerProblem problem{p, 1, true, true};
    const IntegerFilter filter(problem);
    const auto packed = allocate(filter.bytes());
    filter.pack(w.data(), true, packed.get());
    for (const int spread : {3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 100}) {
      const Coding of_x{1, static_cast<int>(random.pick({spread, 128, 255 - spread}))};
      const int64_t pixels = p.height.input * p.width.input;
      Bytes x = draw(pixels * p.in_channels, random, of_x.zero_point - spread, of_x.zero_point + spread);
      for (int64_t i = 0; i < 8 * p.in_channels; ++i)
        x[i] = of_x.zero_point + (w[i * p.taps()] == 127 ? spread : -spread) * (i / p.in_channels % 2 == 0 ? 1 : -1);
      for (int i = 0; i < 4; ++i) x[random.between(0, std::ssize(x) - 1)] = random.pick({0, 255});
      const std::vector<std::int32_t> expected = sums_of(p, x, of_x, w, {1, 0, true});
      std::vector<std::int32_t> sums(expected.size());
      run_layer(problem, w, {.input = x.data(), .input_coding = of_x, .output = sums.data()});
      EXPECT_EQ(sums, expected) << p.in_channels << " channels within " << spread;
      if (p.taps() > 1) continue;
      BandGeometry geometry{pixels, std::vector<int64_t>(pixels), {0}};
      std::iota(geometry.first_records.begin(), geometry.first_records.end(), 0);
      const BandProduct product(filter, geometry);
      const auto scratch = allocate(product.scratch_bytes());
      Band band{scratch.get()};
      product.prepare({x.data(), p.in_channels, pixels, pixels}, packed.get(), band);
      levels.insert(band.level);
    }
  }
  EXPECT_EQ(levels, (std::set{Band::kUnbounded, 0, 1, 2}));
  assume_features(std::nullopt);
  set_active_isa(before);
}

TEST(Codes, TablesAreLookedUp) {
  Random random;
  std::array<std::uint8_t, 256> any{}, clamp{};
  for (int code = 0; code < 256; ++code) {
    any[code] = static_cast<std::uint8_t>(random.between(0, 255));
    clamp[code] = static_cast<std::uint8_t>(std::clamp<int>(static_cast<std::int8_t>(code), -20, 90));
  }
  Bytes x(256 + 37);
  std::iota(x.begin(), x.end(), 0);
  for (const auto& table : {any, clamp}) {
    Bytes expected;
    for (const std::uint8_t code : x) expected.push_back(table[code]);
    on_each_isa([&] {
      Bytes y = x;
      code_routines().look_up(CodeTable(table), y.data(), std::ssize(y), y.data());
      EXPECT_EQ(y, expected);
    });
  }
}

TEST(Codes, ArithmeticRoundsAsItsOperatorsDo) {
  using enum CodeArithmetic::Kind;
  Random random;
  // The second has a tie, or all but one, for every other pair.
  for (const CodeArithmetic& op : {CodeArithmetic{kAdd, {0.031F, 9}, {0.017F, 200}, {0.04F, 77}, -1, 5},
                                   CodeArithmetic{kSub, {0.1F, -9, true}, {0.1F, 3, true}, {0.2F, 5, true}},
                                   CodeArithmetic{kMul, {0.05F, 120}, {0.004F, -128, true}, {0.03F, 101}}}) {
    for (const int period : {700, 21, 150, 4200}) {
      const int repeats = period < 1000 ? 700 / period : 2;
      const Bytes a = draw(2 * repeats * period, random);
      const Bytes b = draw(2 * period, random);
      Bytes expected;
      for (int i = 0; i < std::ssize(a); ++i)
        expected.push_back(combined(op, a[i], decoded(b[i / (repeats * period) * period + i % period], op.b)));
      on_each_isa([&] {
        const BroadcastArithmetic kernel({CodeCombination(op), 2, repeats, period}, Threads(1));
        Bytes y = a;
        kernel.run(y.data(), b.data(), y.data());
        EXPECT_EQ(y, expected);
      });
    }
  }
}

TEST(Codes, QuotientsAreThoseOfADivision) {
  for (const float scale : {0.1F, 30.0F, 0x1.FFFFFEp-4F, 1e-25F, -3.0F}) {
    std::vector<float> x = {NAN, INFINITY, -INFINITY, 3e38F, -3e38F, 1e-42F};
    for (int code = -140; code < 140; ++code) {
      const float tie = (static_cast<float>(code) + 0.5F) * scale;
      x.insert(x.end(), {tie, std::nextafter(tie, INFINITY), std::nextafter(tie, -INFINITY)});
    }
    const Coding coding{scale, 3, true};
    Bytes expected, y(x.size());
    for (const float value : x) expected.push_back(rounded(value / scale, coding));
    on_each_isa([&] {
      quantize_routines().quantize(x.data(), std::ssize(x), coding, y.data());
      EXPECT_EQ(y, expected) << scale;
    });
  }
}

}  // namespace
}  // namespace fractile::kernels::numbers
