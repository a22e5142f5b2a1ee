#include "kernels/conv/conv.hpp"

#include <deque>

#include "base/text.hpp"
#include "kernels/conv/chain.hpp"
#include "kernels/numbers.hpp"

namespace fractile::kernels::numbers {
namespace {

using enum ImageLayout;

struct Images {
  int64_t stored_channels() const { return layout == kBlocked ? round_up(channels, lanes) : channels; }
  int64_t size() const { return batch * stored_channels() * pixels; }
  int64_t at(int64_t image, int64_t c, int64_t pixel) const {
    const int64_t start = image * stored_channels() * pixels;
    if (layout == kPlain) return start + c * pixels + pixel;
    if (layout == kChannelsLast) return start + pixel * channels + c;
    return start + (c / lanes * pixels + pixel) * lanes + c % lanes;
  }
  void zero_padding(float* data) const {
    for (int64_t i = 0; i < batch * pixels; ++i) {
      for (int64_t c = channels; c < stored_channels(); ++c) data[at(i / pixels, c, i % pixels)] = 0;
    }
  }

  ImageLayout layout;
  int64_t batch, channels, pixels;
  int64_t lanes = float_lanes();
};

// The input that reaches an output through a tap, or -1.
int64_t source_of(const ConvAxis& axis, bool transposed, int64_t output, int64_t tap) {
  int64_t input = output * axis.stride - axis.pad_begin + tap * axis.dilation;
  if (transposed) {
    const int64_t spread = output + axis.pad_begin - tap * axis.dilation;
    input = spread % axis.stride == 0 ? spread / axis.stride : -1;
  }
  return input >= 0 && input < axis.input ? input : -1;
}

double convolve(const ConvProblem& p, const Images& in, const float* input, const float* filter, int64_t image,
                int64_t channel, int64_t pixel) {
  const int64_t inputs = p.group_inputs(), outputs = p.group_outputs(), taps = p.taps(), group = channel / outputs;
  double sum = 0;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t y = source_of(p.height, p.transposed, pixel / p.width.output, tap / p.width.kernel);
    const int64_t x = source_of(p.width, p.transposed, pixel % p.width.output, tap % p.width.kernel);
    for (int64_t c = 0; c < inputs && y >= 0 && x >= 0; ++c) {
      const int64_t pair = p.transposed ? (group * inputs + c) * outputs + channel % outputs : channel * inputs + c;
      sum += input[in.at(image, group * inputs + c, y * p.width.input + x)] * filter[pair * taps + tap];
    }
  }
  return sum;
}

std::string describe(const ConvAxis& a) {
  return text("{}>{} k{} s{} d{} p{}", a.input, a.output, a.kernel, a.stride, a.dilation, a.pad_begin);
}

void check_conv(ConvAlgorithm algorithm, const ConvProblem& p, Random& random) {
  SCOPED_TRACE(text("{}: batch {}, channels {}>{} in {} groups, height {}, width {}, layouts {}>{}", algorithm, p.batch,
                    p.in_channels, p.out_channels, p.groups, describe(p.height), describe(p.width),
                    static_cast<int>(p.input_layout), static_cast<int>(p.output_layout)));
  const Images in{p.input_layout, p.batch, p.in_channels, p.height.input * p.width.input};
  const Images out{p.output_layout, p.batch, p.out_channels, p.height.output * p.width.output};
  const Buffer input(in.size(), random), residual(out.size(), random), bias(p.out_channels, random);
  const Buffer filter(p.out_channels * p.group_inputs() * p.taps(), random);
  const Buffer packed(packed_filter_bytes(algorithm, p) / sizeof(float)), output(out.size());
  // Winograd's algorithms leave the tiles around pixels of zeros to their guard.
  for (int64_t holes = in.size() > 0 ? random.pick({0, 1, 9}) : 0; holes > 0; --holes) {
    const int64_t pixel = random.between(0, in.pixels - 1);
    for (int64_t c = 0; c < in.channels; ++c) input.data()[in.at(0, c, pixel)] = 0;
  }
  in.zero_padding(input.data());
  out.zero_padding(residual.data());
  ConvArguments arguments{input.data(), packed.data(), random.chance(4) ? nullptr : bias.data(),
                          random.chance(2) ? residual.data() : nullptr, output.data()};
  if (arguments.residual != nullptr && random.chance(2)) {
    arguments.residual = std::copy_n(residual.data(), out.size(), output.data()) - out.size();
  }
  const Threads threads(static_cast<int>(random.between(1, 3)));
  pack_filter(algorithm, p, filter.data(), packed.data(), threads);
  const auto conv = make_conv(algorithm, p, threads);
  conv->run(arguments, Buffer(conv->workspace_bytes() / sizeof(float)).data());

  ASSERT_TRUE(std::none_of(output.data(), output.data() + out.size(), [](float value) { return std::isnan(value); }));
  // Every element of a small problem, and a sample of a large one.
  const int64_t terms = p.group_inputs() * p.taps();
  const int64_t spacing = 1 + out.size() * terms / 200'000;
  const double tolerance =
      sum_tolerance(terms) *
      (algorithm == ConvAlgorithm::kWinograd4 || algorithm == ConvAlgorithm::kWinogradLine ? 4 : 1);
  for (int64_t i = 0; i < out.size(); i += random.between(1, spacing)) {
    const int64_t pixel = i % out.pixels, c = i / out.pixels % out.stored_channels();
    const int64_t image = i / out.pixels / out.stored_channels();
    const int64_t at = out.at(image, c, pixel);
    if (c >= p.out_channels) {
      ASSERT_EQ(output.data()[at], 0) << "padding channel " << c;
      continue;
    }
    const double sum = convolve(p, in, input.data(), filter.data(), image, c, pixel) +
                       (arguments.bias ? bias.data()[c] : 0) + (arguments.residual ? residual.data()[at] : 0);
    ASSERT_NEAR(output.data()[at], activate(p.activation, sum), tolerance) << "channel " << c << ", pixel " << pixel;
  }
}

// With random pads at both ends.
ConvAxis axis_of(int64_t input, int64_t kernel, int64_t stride, int64_t dilation, bool transposed, Random& random) {
  const int64_t extent = (kernel - 1) * dilation + 1;
  const int64_t most_pad = random.chance(3) ? 0 : extent;
  const int64_t before = random.between(0, most_pad), pads = before + random.between(0, most_pad);
  const int64_t output = transposed ? (input - 1) * stride + extent - pads + random.between(0, stride - 1)
                                    : (input + pads - extent + stride) / stride;
  return {input, std::max<int64_t>(output, 0), kernel, stride, dilation, before};
}

ConvProblem random_problem(bool plain_too, Random& random) {
  const auto layout = [&] { return static_cast<ImageLayout>(random.between(plain_too ? 0 : 1, 2)); };
  const int64_t lanes = float_lanes();
  const auto channels = [&] {
    return random.pick({1, 3, lanes - 1, lanes, lanes + 1, 2 * lanes, 5 * lanes, 9 * lanes + 2});
  };
  return {.batch = random.between(1, 2),
          .in_channels = channels(),
          .out_channels = channels(),
          .input_layout = layout(),
          .output_layout = layout(),
          .activation = random.activation(),
          .is_lean = random.chance(2)};
}

void check_direct(bool transposed) {
  Random random;
  for (int trial = 0; trial < 120; ++trial) {
    ConvProblem p = random_problem(true, random);
    p.transposed = transposed;
    p.groups = random.pick({1, 1, 1, 2, 3});
    p.in_channels *= p.groups;
    p.out_channels *= p.groups;
    const bool pointwise = random.chance(5);
    const auto axis = [&](int64_t input) {
      if (pointwise) return ConvAxis{input, input};
      return axis_of(input, random.between(1, 4), random.pick({1, 1, 2, 3}), random.pick({1, 1, 2, 7}), transposed,
                     random);
    };
    const bool long_rows = random.chance(12);
    if (!random.chance(4)) p.height = axis(random.between(1, long_rows ? 2 : 9));
    p.width = axis(long_rows ? 530 : random.between(1, 19));
    for (ConvAlgorithm algorithm : conv_algorithms(p)) {
      if (!is_winograd(algorithm) && algorithm != ConvAlgorithm::kDepthwise) check_conv(algorithm, p, random);
    }
  }
}

TEST(Conv, Direct) {
  on_each_isa([] { check_direct(false); });
}

TEST(Conv, Transposed) {
  on_each_isa([] { check_direct(true); });
}

TEST(Conv, Depthwise) {
  on_each_isa([] {
    Random random;
    for (int trial = 0; trial < 140; ++trial) {
      ConvProblem p = random_problem(false, random);
      const int64_t members = random.chance(3) ? random.pick({2, 4, float_lanes()}) : 1;
      p.groups = members == 1 ? p.in_channels : random.between(2, 11);
      p.in_channels = p.out_channels = p.groups * members;
      const auto axis = [&](int64_t input) {
        return axis_of(input, random.pick({2, 3, 5, 7}), random.between(1, 2), random.pick({1, 1, 1, 2}), false,
                       random);
      };
      if (!random.chance(6)) p.height = axis(random.between(1, 9));
      p.width = axis(random.between(1, 35));
      if (random.chance(2)) p.height = axis_of(random.between(1, 20), p.width.kernel, p.width.stride, 1, false, random);
      check_conv(ConvAlgorithm::kDepthwise, p, random);
    }
  });
}

TEST(Conv, Winograd) {
  on_each_isa([] {
    Random random;
    for (int trial = 0; trial < 60; ++trial) {
      ConvProblem p = random_problem(false, random);
      if (p.input_layout == kChannelsLast) p.in_channels = round_up(p.in_channels, float_lanes());
      p.height = axis_of(random.between(1, 14), 3, 1, 1, false, random);
      p.width = axis_of(random.between(1, 23), 3, 1, 1, false, random);
      check_conv(trial % 2 == 0 ? ConvAlgorithm::kWinograd2 : ConvAlgorithm::kWinograd4, p, random);
    }
  });
}

TEST(Conv, WinogradAlongRows) {
  on_each_isa([] {
    Random random;
    for (int trial = 0; trial < 60; ++trial) {
      ConvProblem p = random_problem(false, random);
      if (p.input_layout == kChannelsLast) p.in_channels = round_up(p.in_channels, float_lanes());
      if (random.chance(3)) p.height = axis_of(random.between(1, 4), 1, random.between(1, 2), 1, false, random);
      p.width = axis_of(random.between(1, 90), random.between(3, 11), 1, random.pick({1, 1, 2, 5}), false, random);
      check_conv(ConvAlgorithm::kWinogradLine, p, random);
    }
  });
}

// Large enough for many tasks per thread, and for images that are fetched ahead of their transforms.
TEST(Conv, LargeProblems) {
  on_each_isa([] {
    Random random;
    const ConvAxis small{14, 14, 3, 1, 1, 1};
    const ConvAxis large{90, 90, 3, 1, 1, 1};
    const ConvAxis line{6000, 6000, 5, 1, 3, 6};
    for (ConvProblem p : {ConvProblem{1, 48, 400, 1, small, small}, ConvProblem{1, 400, 24, 1, small, small},
                          ConvProblem{2, 16, 24, 1, large, large, false, kChannelsLast, kChannelsLast},
                          ConvProblem{2, 32, 16, 1, {}, line, false, kChannelsLast, kChannelsLast}}) {
      for (ConvAlgorithm algorithm : conv_algorithms(p)) {
        p.is_lean = algorithm == ConvAlgorithm::kWinograd4;
        check_conv(algorithm, p, random);
      }
    }
  });
}

// One layer of a chain, which also runs alone. The tests above hold that to the formula.
struct Link {
  Link(const ConvProblem& p, const float* input, const float* residual, Random& random)
      : form{p.output_layout, p.batch, p.out_channels, p.height.output * p.width.output},
        algorithm(p.groups > 1 ? ConvAlgorithm::kDepthwise : ConvAlgorithm::kDirect),
        packed(packed_filter_bytes(algorithm, p) / sizeof(float)),
        bias(p.out_channels, random),
        result(form.size()) {
    pack_filter(algorithm, p, Buffer(p.out_channels * p.group_inputs() * p.taps(), random).data(), packed.data(),
                Threads());
    layer = {packed.data(), random.chance(4) ? nullptr : bias.data()};
    const auto conv = make_conv(algorithm, p, Threads());
    conv->run({input, layer.filter, layer.bias, residual, result.data()},
              Buffer(conv->workspace_bytes() / sizeof(float)).data());
  }

  Images form;
  ConvAlgorithm algorithm;
  Buffer packed, bias, result;
  ChainArguments::Layer layer;
};

ChainProblem random_chain(Random& random) {
  const int64_t channels = float_lanes() * random.pick({1, 2, 7});
  const auto window = [&](ConvProblem p, int64_t height, int64_t width, int64_t kernel, int64_t stride) {
    p.height = axis_of(height, kernel, stride, 1, false, random);
    p.width = axis_of(width, kernel, stride, 1, false, random);
    return p;
  };
  ChainProblem chain{.depthwise = random_problem(false, random)};
  ConvProblem& depthwise = chain.depthwise;
  depthwise.in_channels = depthwise.out_channels = depthwise.groups = channels;
  int64_t height = random.between(1, 30), width = random.pick({1, 6, 19, 60});
  if (!random.chance(4)) {
    ConvProblem expand = random_problem(true, random);
    expand = {depthwise.batch,        random.pick({3, 16, 20}), channels, 1,
              {height, height},       {width, width},           false,    expand.input_layout,
              depthwise.input_layout, expand.activation};
    chain.expand =
        random.chance(2) ? expand : window(expand, height, width, random.between(1, 3), random.between(1, 2));
    height = chain.expand->height.output;
    width = chain.expand->width.output;
  }
  depthwise = window(depthwise, height, width, random.pick({3, 5}), random.between(1, 2));
  chain.has_means = random.chance(3);
  if (chain.has_means) return chain;
  const ConvProblem ends = random_problem(true, random);
  chain.project = {depthwise.batch,
                   channels,
                   ends.out_channels,
                   1,
                   {depthwise.height.output, depthwise.height.output},
                   {depthwise.width.output, depthwise.width.output},
                   false,
                   depthwise.output_layout,
                   ends.output_layout,
                   ends.activation};
  return chain;
}

void check_chain(const ChainProblem& p, Random& random) {
  const ConvProblem& first = p.expand ? *p.expand : p.depthwise;
  const ConvProblem& last = p.project ? *p.project : p.depthwise;
  const Images in{first.input_layout, first.batch, first.in_channels, first.height.input * first.width.input};
  const Images out{last.output_layout, last.batch, last.out_channels, last.height.output * last.width.output};
  const Buffer input(in.size(), random), output(out.size(), random), means(p.has_means ? out.batch * out.channels : 0);
  in.zero_padding(input.data());
  out.zero_padding(output.data());
  ChainArguments arguments{.input = input.data(),
                           .residual = p.project && random.chance(2) ? output.data() : nullptr,
                           .output = output.data(),
                           .means = means.data()};
  std::deque<Link> links;
  const auto add = [&](const ConvProblem& layer, const float* residual) {
    return links.emplace_back(layer, links.empty() ? input.data() : links.back().result.data(), residual, random).layer;
  };
  if (p.expand) arguments.expand = add(*p.expand, nullptr);
  arguments.depthwise = add(p.depthwise, nullptr);
  if (p.project) arguments.project = add(*p.project, arguments.residual);
  const ConvChain chain(p, Threads(static_cast<int>(random.between(1, 3))));
  chain.run(arguments, Buffer(chain.workspace_bytes() / sizeof(float)).data());

  const float* expected = links.back().result.data();
  for (int64_t i = 0; i < out.size(); ++i) ASSERT_NEAR(output.data()[i], expected[i], 2e-4) << i;
  for (int64_t i = 0; out.pixels > 0 && i < means.size(); ++i) {
    double sum = 0;
    for (int64_t pixel = 0; pixel < out.pixels; ++pixel)
      sum += expected[out.at(i / out.channels, i % out.channels, pixel)];
    ASSERT_NEAR(means.data()[i], sum / out.pixels, 2e-5) << i;
  }
}

TEST(Conv, ChainsMatchTheirLayers) {
  on_each_isa([] {
    Random random;
    for (int trial = 0; trial < 60; ++trial) {
      SCOPED_TRACE(trial);
      const ChainProblem chain = random_chain(random);
      ASSERT_TRUE(ConvChain::applies(chain));
      check_chain(chain, random);
    }
  });
}

TEST(Conv, EmptyExtents) {
  on_each_isa([] {
    Random random;
    const ConvAxis axis{4, 4, 3, 1, 1, 1};
    const ConvAxis only_padding{0, 2, 3, 1, 1, 2};
    for (const ConvProblem& p : {ConvProblem{0, 1, 1, 1, axis, axis}, ConvProblem{1, 0, 5, 1, axis, axis},
                                 ConvProblem{1, 5, 0, 1, axis, axis}, ConvProblem{1, 1, 1, 1, only_padding, axis}}) {
      for (ConvAlgorithm algorithm : conv_algorithms(p)) check_conv(algorithm, p, random);
    }
  });
}

}  // namespace
}  // namespace fractile::kernels::numbers
