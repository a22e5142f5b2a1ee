#include "kernels/copy/trans_data.hpp"

#include <cstring>
#include <map>
#include <numeric>

#include "base/text.hpp"
#include "kernels/copy_support.hpp"

namespace fractile::kernels {
namespace {

using namespace copy_support;
using enum DType;

// A format's published definition, written without Placement.
struct Definition {
  std::string name;
  LayoutOptions options;

  Shape grouped_index(const Shape& host, const Shape& at, int64_t c0) const {
    const int64_t outputs = host[0] / options.groups;
    const int64_t e = std::min(options.groups, std::lcm(c0 / std::gcd(host[1], c0), 16 / std::gcd(outputs, 16)));
    const int64_t g = at[0] / outputs;
    const int64_t n = g % e * outputs + at[0] % outputs;
    const int64_t c = g % e * host[1] + at[1];
    const size_t h = host.size() - 2;
    const int64_t plane = host.size() == 5 ? g / e * host[2] + at[2] : g / e;
    return {((plane * ceil_div(e * host[1], c0) + c / c0) * host[h] + at[h]) * host[h + 1] + at[h + 1], n / 16, n % 16,
            c % c0};
  }

  Shape matrix_index(const Shape& host, const Shape& at, int64_t c0) const {
    Shape index = at.slice(0, at.size() - 2);
    const auto append = [&](const Shape& tail) {
      for (int64_t value : tail) index.push_back(value);
      return index;
    };
    int64_t r = at[at.size() - 2];
    int64_t j = at.back();
    if (name == "FRACTAL_NZ") return append({j / c0, r / 16, r % 16, j % c0});
    const int64_t input = options.input_size;
    const int64_t hidden = options.hidden_size;
    j = j / hidden * round_up(hidden, c0) + j % hidden;
    if (name == "ND_RNN_BIAS") return append({r, j});
    if (host[at.size() - 2] == input + hidden && r >= input) r += round_up(input, 16) - input;
    return append({r / 16, j / 16, j % 16, r % 16});
  }

  Shape device_index(const Shape& host, const Shape& at, int64_t c0) const {
    const int64_t n = at[0];
    const int64_t c = at[1];
    if (name == "ND") return at;
    if (name == "NHWC") return {n, at[2], at[3], c};
    if (name == "HWCN") return {at[2], at[3], c, n};
    if (name == "NC1HWC0") return {n, c / c0, at[2], at[3], c % c0};
    if (name == "NC1HWC0_C04") return {n, c / 4, at[2], at[3], c % 4};
    if (name == "NDC1HWC0") return {n, at[2], c / c0, at[3], at[4], c % c0};
    if (name == "C1HWNCoC0") return {c / c0, at[2], at[3], n, c % c0, c % c0};
    if (name == "FRACTAL_Z" || name == "FRACTAL_Z_3D") return grouped_index(host, at, c0);
    if (name != "FRACTAL_Z_C04") return matrix_index(host, at, c0);
    const int64_t k = (at[2] * host[3] + at[3]) * 4 + c;
    return {k / c0, n / 16, n % 16, k % c0};
  }

  // Writes the plain `elements` over `device`, which supplies the padding.
  void place(const Shape& host, DType dtype, const Bytes& elements, Bytes& device) const {
    const Layout layout = Layout::named(name, dtype, options);
    const Shape strides = dense_strides(layout.physical_shape(host));
    const size_t bytes = size_of(dtype);
    Shape at = Shape::filled(host.size(), 0);
    for (size_t i = 0; i < elements.size(); i += bytes, next_index(at, host)) {
      std::memcpy(&device.at(offset_of(device_index(host, at, layout.c0()), strides) * bytes), &elements[i], bytes);
    }
  }
};

Definition random_format(Dice& dice, const Shape& host) {
  Definition format{host.size() == 5
                        ? dice.pick({"ND", "NDC1HWC0", "FRACTAL_Z_3D", "FRACTAL_NZ"})
                        : dice.pick({"ND", "ND", "NHWC", "HWCN", "NC1HWC0", "NC1HWC0_C04", "FRACTAL_Z", "FRACTAL_Z",
                                     "FRACTAL_NZ", "C1HWNCoC0", host[1] <= 4 ? "FRACTAL_Z_C04" : "NC1HWC0"})};
  if (format.name == "NC1HWC0" || format.name == "FRACTAL_NZ") format.options.c0 = dice.pick({0, 0, 8, 3});
  if (format.name == "FRACTAL_Z" || format.name == "FRACTAL_Z_3D") {
    format.options.groups = std::gcd(host[0], dice.pick({1, 2, 3, 12, 36}));
  }
  return format;
}

void expect_converts(Dice& dice, const Shape& host, const Definition& from, DType from_dtype, const Definition& to,
                     DType to_dtype) {
  const Layout from_layout = Layout::named(from.name, from_dtype, from.options);
  const Layout to_layout = Layout::named(to.name, to_dtype, to.options);
  const Bytes elements = dice.bytes(host.product() * size_of(from_dtype));
  Bytes cast(host.product() * size_of(to_dtype));
  convert(from_dtype, elements.data(), to_dtype, cast.data(), host.product());
  Bytes source = dice.bytes(from_layout.physical_shape(host).product() * size_of(from_dtype));
  from.place(host, from_dtype, elements, source);
  Bytes expected(to_layout.physical_shape(host).product() * size_of(to_dtype));
  to.place(host, to_dtype, cast, expected);
  expected.resize(expected.size() + 64, 0xAB);
  on_each_isa([&] {
    Bytes actual(expected.size(), 0xAB);
    TransData(host, from_layout, from_dtype, to_layout, to_dtype, Threads(dice.pick({1, 3})))
        .run(source.data(), actual.data());
    EXPECT_TRUE(actual == expected) << text("{} from {} {} to {} {}", host, from_dtype, from_layout, to_dtype,
                                            to_layout);
  });
}

TEST(TransData, ConvertsBetweenAnyTwoFormatsAsTheyAreDefined) {
  Dice dice;
  for (int trial = 0; trial < 500; ++trial) {
    Shape host = {dice.pick({1, 2, 17, 36}), dice.pick({1, 3, 4, 16, 21, 40})};
    for (int spatial = dice.pick({2, 2, 2, 3}); spatial > 0; --spatial) {
      host.push_back(host.product() < 200 ? dice.pick({1, 2, 3, 17, 33}) : dice.roll(1, 2));
    }
    const DType from = dice.pick({kFloat32, kFloat16, kBFloat16, kInt8, kInt64, kInt4});
    const DType to = dice.pick({from, from, kFloat16, kFloat32});
    const Definition from_format = random_format(dice, host);
    expect_converts(dice, host, from_format, from, random_format(dice, host), to);
  }
}

TEST(TransData, PadsEachGateOfTheRecurrentFormats) {
  Dice dice;
  const Definition plain{"ND"};
  for (int trial = 0; trial < 40; ++trial) {
    const LayoutOptions sizes{.input_size = dice.pick({5, 16, 19}), .hidden_size = dice.pick({3, 16, 30})};
    const int64_t rows = dice.pick({sizes.input_size, sizes.hidden_size, sizes.input_size + sizes.hidden_size});
    const Shape host = {dice.roll(1, 2), rows, dice.roll(1, 4) * sizes.hidden_size};
    const Definition format{dice.pick({"ND_RNN_BIAS", "FRACTAL_ZN_RNN"}), sizes};
    expect_converts(dice, host, plain, kFloat32, format, kFloat16);
    expect_converts(dice, host, format, kFloat16, plain, kFloat16);
  }
}

std::map<int64_t, float> nonzeros(const Shape& host, Layout layout) {
  std::vector<float> counting(host.product());
  std::iota(counting.begin(), counting.end(), 1);
  std::vector<float> device(layout.physical_shape(host).product(), -1);
  TransData(host, Layout(), kFloat32, layout, kFloat32).run(counting.data(), device.data());
  std::map<int64_t, float> result;
  for (int64_t offset = 0; offset < std::ssize(device); ++offset) {
    if (device[offset] != 0) result[offset] = device[offset];
  }
  return result;
}

TEST(TransData, PlacesElementsAtKnownOffsets) {
  using Offsets = std::map<int64_t, float>;
  EXPECT_EQ(nonzeros({2, 1, 1, 1}, Layout::named("FRACTAL_Z", kFloat32, {.groups = 2})), Offsets({{0, 1}, {17, 2}}));
  const Offsets blocked = {{0, 1}, {1, 3}, {2, 5}, {16, 2}, {17, 4}, {18, 6}};
  EXPECT_EQ(nonzeros({1, 3, 1, 2}, Layout::named("NC1HWC0", kFloat32)), blocked);
  EXPECT_EQ(nonzeros({3, 2}, Layout::named("NC1HWC0", kFloat32)), blocked);
  EXPECT_EQ(nonzeros({1, 3, 2}, Layout::blocked(16)), blocked);
  EXPECT_EQ(nonzeros({1, 2, 2}, Layout::channels_last()), Offsets({{0, 1}, {1, 3}, {2, 2}, {3, 4}}));
  EXPECT_EQ(nonzeros({2}, Layout::named("FRACTAL_Z", kFloat32, {.reshape_type = "N"})), Offsets({{0, 1}, {16, 2}}));
  EXPECT_EQ(nonzeros({}, Layout::named("FRACTAL_Z_C04", kFloat32)), Offsets({{0, 1}}));
  EXPECT_EQ(nonzeros({2, 0, 3}, Layout::blocked(16)), Offsets());
}

void expect_casts_like_the_reference(DType from, const void* source, int64_t count, DType to) {
  for (Overflow overflow : {Overflow::kInfinity, Overflow::kSaturate}) {
    Bytes expected(1 + count * size_of(to));
    convert(from, source, to, &expected[1], count, overflow);
    on_each_isa([&] {
      Bytes actual(expected.size());
      TransData({count}, Layout(), from, Layout(), to, Threads(2), overflow).run(source, &actual[1]);
      EXPECT_TRUE(actual == expected) << text("{} to {}", from, to);
    });
  }
}

TEST(TransData, WidensEveryHalfLikeTheReference) {
  std::vector<std::uint16_t> halves(65536 + 5);
  std::iota(halves.begin(), halves.end(), 0);
  for (DType from : {kFloat16, kBFloat16}) {
    expect_casts_like_the_reference(from, halves.data(), std::ssize(halves), kFloat32);
  }
}

TEST(TransData, ConvertsIntegersLikeTheReference) {
  const Bytes bytes = Dice().bytes(4 * 5003);
  for (DType from : {DType::kInt32, kInt8, DType::kUInt8, DType::kBool}) {
    expect_casts_like_the_reference(from, bytes.data(), 5003, kFloat32);
  }
}

TEST(TransData, NarrowsAtAndAroundEveryTieLikeTheReference) {
  std::vector<std::uint32_t> floats;
  for (std::uint32_t high = 0; high < 1U << 20; ++high) {
    for (std::uint32_t low : {0, 1, 0xFFF}) floats.push_back(high << 12 | low);
  }
  for (DType to : {kFloat16, kBFloat16}) {
    expect_casts_like_the_reference(kFloat32, floats.data(), std::ssize(floats) - 1, to);
  }
}

}  // namespace
}  // namespace fractile::kernels
