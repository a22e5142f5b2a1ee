// The kernels that take any image layout: pooling and group normalisation.
#include "kernels/expected.hpp"
#include "kernels/image/pool.hpp"
#include "kernels/vector/normalize.hpp"

namespace fractile::kernels::numbers {
namespace {

Image with_size(const Image& image, int64_t height, int64_t width, Random& random) {
  const int64_t gap = random.chance(5) ? 3 : 0;
  Image result = Image::dense(image.batch, image.channels, height, width, image.block);
  result.pixel_stride += gap;
  result.block_stride = result.pixels() * result.pixel_stride;
  result.batch_stride = result.blocks() * result.block_stride + gap;
  return result;
}

Image random_image(Random& random) {
  const int64_t channels = random.pick({1, 3, 8, 18});
  const Image layout =
      Image::dense(random.pick({0, 1, 1, 1, 1, 2}), channels, 1, 1, random.pick({1, channels, float_lanes()}));
  return with_size(layout, random.between(1, 7), random.pick({1, 2, 5, 8, 16, 17, 35}), random);
}

int64_t extent(const Image& image) { return image.batch * image.batch_stride; }

// `channel` counts on through the padding.
struct Place {
  int64_t n, channel, y, x;
};

int64_t at(const Image& image, Place p) {
  return p.n * image.batch_stride + p.channel / image.block * image.block_stride +
         (p.y * image.width + p.x) * image.pixel_stride + p.channel % image.block;
}

void for_places(const Image& image, FunctionRef<void(Place)> visit) {
  const int64_t channels = image.blocks() * image.block;
  const int64_t pixels = image.pixels();
  for (int64_t i = 0, size = image.size(); i < size; ++i) {
    visit({i / pixels / channels, i / pixels % channels, i % pixels / image.width, i % image.width});
  }
}

void fill_image(const Image& image, const Buffer& buffer, Random& random, float centre = 0) {
  for_places(image, [&](Place p) {
    buffer.data()[at(image, p)] = p.channel >= image.channels ? 0 : random.chance(3000) ? NAN : centre + random.value();
  });
}

Expected expect_image(const Image& image, FunctionRef<double(Place)> value) {
  Expected expected(extent(image));
  for_places(image, [&](Place p) { expected[at(image, p)] = p.channel < image.channels ? value(p) : 0; });
  return expected;
}

// Returns the output's extent too, rounded up or down.
std::pair<PoolAxis, int64_t> random_axis(Random& random, int64_t inputs) {
  PoolAxis axis{.kernel = random.between(1, 3), .stride = random.between(1, 3), .dilation = random.pick({1, 1, 2})};
  axis.pad_begin = random.between(0, axis.kernel - 1);
  axis.pad_end = random.between(0, axis.kernel - 1);
  const int64_t room = inputs + axis.pad_begin + axis.pad_end - (axis.kernel - 1) * axis.dilation - 1;
  return {axis, room < 0 ? 0 : 1 + (random.chance(2) ? ceil_div(room, axis.stride) : room / axis.stride)};
}

double pool_window(const PoolProblem& p, const float* input, Place place) {
  double high = -INFINITY;
  double sum = 0;
  double count = 0;
  for (int64_t tap = 0; tap < p.vertical.kernel * p.horizontal.kernel; ++tap) {
    const int64_t y =
        place.y * p.vertical.stride - p.vertical.pad_begin + tap / p.horizontal.kernel * p.vertical.dilation;
    const int64_t x =
        place.x * p.horizontal.stride - p.horizontal.pad_begin + tap % p.horizontal.kernel * p.horizontal.dilation;
    if (y >= 0 && y < p.input.height && x >= 0 && x < p.input.width) {
      const double value = input[at(p.input, {place.n, place.channel, y, x})];
      high = max_or_nan(high, value);
      sum += value;
      ++count;
    } else if (p.kind == PoolProblem::Kind::kAverageWithPadding && y < p.input.height + p.vertical.pad_end &&
               x < p.input.width + p.horizontal.pad_end) {
      ++count;
    }
  }
  return p.kind == PoolProblem::Kind::kMax ? high : sum / count;
}

TEST(Pool, MatchesALoop) {
  run_trials(250, [](Random& random, Threads threads) {
    const Image image = random_image(random);
    const auto [vertical, height] = random_axis(random, image.height);
    const auto [horizontal, width] = random_axis(random, image.width);
    const PoolProblem p{static_cast<PoolProblem::Kind>(random.between(0, 2)), image,
                        with_size(image, height, width, random), vertical, horizontal};
    const Buffer x(extent(p.input));
    const Buffer y(extent(p.output));
    fill_image(image, x, random);
    const Pool pool(p, threads);
    pool.run(x.data(), y.data(), Buffer(pool.workspace_bytes() / sizeof(float)).data());
    EXPECT_TRUE(expect_image(p.output, [&](Place place) { return pool_window(p, x.data(), place); }).matches(y, 1e-6));
  });
}

TEST(ChannelNorm, MatchesThePlainFormulaFarFromZero) {
  run_trials(60, [](Random& random, Threads threads) {
    const Image image = random.chance(8) ? Image::dense(2, 70, 9, 9, 70) : random_image(random);
    const ChannelNormProblem p{image, 0.01F};
    const auto centre = static_cast<float>(random.pick({0, 300}));
    const Buffer x(extent(image));
    const Buffer y(extent(image));
    const Buffer scale(image.channels, random);
    const Buffer bias(image.channels, random);
    fill_image(image, x, random, centre);

    const auto count = static_cast<double>(image.pixels());
    const auto channel = [&](Place place) { return place.n * image.channels + place.channel; };
    std::vector<double> means(image.batch * image.channels);
    std::vector<double> variances(means.size());
    const auto centred = [&](Place place) { return x.data()[at(image, place)] - means[channel(place)]; };
    for_places(image, [&](Place place) {
      if (place.channel < image.channels) means[channel(place)] += x.data()[at(image, place)] / count;
    });
    for_places(image, [&](Place place) {
      if (place.channel < image.channels) variances[channel(place)] += centred(place) * centred(place) / count;
    });
    const Expected expected = expect_image(image, [&](Place place) {
      return centred(place) / std::sqrt(variances[channel(place)] + p.epsilon) * scale.data()[place.channel] +
             bias.data()[place.channel];
    });

    const Buffer& output = random.chance(2) ? x : y;
    const ChannelNorm norm(p, threads);
    norm.run({x.data(), scale.data(), bias.data(), output.data()},
             Buffer(norm.workspace_bytes() / sizeof(float)).data());
    EXPECT_TRUE(expected.matches(output, 1e-6 * (1 + centre)));
  });
}

}  // namespace
}  // namespace fractile::kernels::numbers
