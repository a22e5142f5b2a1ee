#include "frontends/onnx/nchwc/block_size.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <set>

#include "frontends/onnx/nchwc/blocked_channels.hpp"
#include "frontends/onnx/tensor_reader.hpp"
#include "frontends/onnx/wire.hpp"
#include "kernels/cpu/isa.hpp"

namespace fractile::onnx {
namespace {

// The record is the import of an opset of this name, whose version is the size.
constexpr std::string_view kRecordDomain = "fractile.channel_block";

// The weights of one output channel share a magnitude, and those of different channels mostly do not. A stretch of a
// stored filter that serves 16 output channels is cut into 2 halves, and its elements into 2 x 8 lanes by their
// position. With blocks of 8, the half and the lane among 8 name the channel. With blocks of 16, the lane among 16
// does. So this is an analysis of the variance of the weights' logarithms, summed over stretches.
class Evidence {
 public:
  void add(const Tensor& filter) {
    constexpr int64_t kMostStretches = 8;
    if (filter.dtype() != DType::kFloat32 || filter.shape().size() != 4 || filter.size() == 0) return;
    const int64_t stretches = filter.shape()[0] / 16;
    const int64_t half = filter.size() / filter.shape()[0] * 8;
    if (filter.shape()[0] % 16 != 0 || half < 64) return;
    for (int64_t i = std::max<int64_t>(stretches - kMostStretches, 0); i < stretches; ++i)
      add_stretch(static_cast<const std::byte*>(filter.data()) + i * 2 * half * sizeof(float), half,
                  i == stretches - 1);
    if (filter.shape()[1] >= 16 && filter.shape()[2] * filter.shape()[3] > 1) add_taps(filter);
  }

  // A size that chance would hardly have suggested, or 0. It is too weak to overrule the CPU's.
  int64_t hint() const {
    const auto [by_8, by_16] = std::pair(std::abs(taps_agree_[0]), std::abs(taps_agree_[1]));
    if (std::max(by_8, by_16) > kChanceDeviations * std::sqrt(2 * taps_tried_)) return 2 * by_8 > by_16 ? 8 : 16;
    if (by_chance_ == 0) return 0;
    // By chance, both are sums of as many squares, 7 for each stretch.
    const double ratio = std::exp(kChanceDeviations * std::sqrt(4 / (7 * by_chance_)));
    if (by_lane_ > ratio * std::max(by_half_, by_chance_)) return 16;
    return by_half_ > ratio * std::max(by_lane_, by_chance_) ? 8 : 0;
  }

  // 0 if neither stands out.
  int64_t verdict() const {
    constexpr double kClearRatio = 4;
    const double noise = std::max(by_both_, 2 * by_chance_);
    if (is_padded_to_16_ || by_lane_ > kClearRatio * std::max(by_half_, noise)) return 16;
    return by_half_ > kClearRatio * std::max(by_lane_, noise) ? 8 : 0;
  }

 private:
  using Lanes = std::array<double, 8>;

  static constexpr double kChanceDeviations = 5;

  static std::uint32_t bits_of(const std::byte* weight) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, weight, sizeof(bits));
    return bits;
  }

  // The bits of a float are close to its logarithm. Zero gives 0, and 1 gives 127.
  static double logarithm(const std::byte* weight) {
    return static_cast<double>(bits_of(weight) & 0x7FFFFFFFU) / (1U << 23);
  }

  static double variance(const Lanes& values) {
    double sum = 0;
    double squares = 0;
    for (double value : values) sum += value, squares += value * value;
    return std::max(squares - sum * sum / 8, 0.0) / 7;
  }

  // Neighbouring taps of a trained filter tend to have one sign. They lie the square of the size apart, whereas 16
  // elements short of that lies a weight of another input channel, which shows how often signs agree anyway.
  void add_taps(const Tensor& filter) {
    constexpr int64_t kMostSamples = 16384;
    const auto is_negative = [&](int64_t i) {
      return (bits_of(static_cast<const std::byte*>(filter.data()) + i * sizeof(float)) >> 31) != 0;
    };
    for (int64_t i = 0; i < std::min(filter.size() - 16 * 16, kMostSamples); ++i, ++taps_tried_) {
      const auto sign = [&](int64_t distance) { return is_negative(i) == is_negative(i + distance) ? 1 : -1; };
      for (const int64_t size : {8, 16}) taps_agree_[size / 16] += sign(size * size) - sign(size * size - 16);
    }
  }

  void add_stretch(const std::byte* weights, int64_t half, bool is_last) {
    constexpr int64_t kMostSamples = 256;
    const int64_t samples = std::min(half / 16, kMostSamples);
    std::array<Lanes, 4> means{};  // By half, and then by the lower or upper 8 lanes.
    double within = 0;
    for (int64_t cell = 0; cell < 32; ++cell) {
      const int64_t first = round_up(cell / 16 * half, 16) + cell % 16;
      double sum = 0;
      double squares = 0;
      for (int64_t i = 0; i < samples; ++i) {
        const double value = logarithm(weights + (first + i * (half / 16) / samples * 16) * sizeof(float));
        sum += value, squares += value * value;
      }
      const double mean = means[cell / 8][cell % 8] = sum / static_cast<double>(samples);
      within += std::max(squares - sum * mean, 0.0) / static_cast<double>(32 * (samples - 1));
    }
    // Eight channels of zeros at the end are padding, which blocks of 8 never need.
    const auto is_dense = [](double mean) { return mean > 64; };
    is_padded_to_16_ |=
        is_last && means[1] == Lanes{} && means[3] == Lanes{} && std::ranges::all_of(means[0], is_dense);
    // Each contrast is in units of what chance alone would give it.
    constexpr double kLeastVariance = 0.1;
    const double unit = 4 * std::max(within, kLeastVariance) / static_cast<double>(samples);
    const auto contrast = [&](double b, double c) {
      Lanes sums{};
      for (size_t j = 0; j < 8; ++j) sums[j] = means[0][j] + b * means[1][j] + c * means[2][j] + b * c * means[3][j];
      return variance(sums) / unit;
    };
    by_half_ += contrast(1, -1);
    by_lane_ += contrast(-1, 1);
    by_both_ += contrast(-1, -1);
    by_chance_ += 1;
  }

  double by_half_ = 0;
  double by_lane_ = 0;
  double by_both_ = 0;
  double by_chance_ = 0;
  std::array<double, 2> taps_agree_{};  // For blocks of 8 and of 16.
  double taps_tried_ = 0;
  bool is_padded_to_16_ = false;
};

// Gives whether the graph has a blocked operator. A sub-graph adds the names of its filters before its parent looks for
// them.
bool weigh_filters(const GraphProto& graph, TensorReader& reader, std::set<std::string_view>& filters,
                   Evidence& evidence) {
  bool is_blocked = false;
  for (const NodeProto& node : graph.nodes) {
    is_blocked |= node.domain == kBlockedDomain;
    if (node.domain == kBlockedDomain && node.inputs.size() > 1) filters.insert(node.inputs[1]);
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) is_blocked |= weigh_filters(*attribute.graph, reader, filters, evidence);
    }
  }
  for (const TensorProto& initializer : graph.initializers) {
    if (filters.erase(initializer.name) > 0) evidence.add(reader.read(initializer));
  }
  return is_blocked;
}

int64_t recorded_size(const ModelProto& model) {
  for (const auto& [domain, version] : model.opsets) {
    if (domain == kRecordDomain && (version == 8 || version == 16)) return version;
  }
  return 0;
}

}  // namespace

BlockSize likely_block_size(const ModelProto& model, const Source& source) {
  if (const int64_t recorded = recorded_size(model)) return {recorded};
  TensorReader reader(source);
  std::set<std::string_view> filters;
  Evidence evidence;
  if (!weigh_filters(model.graph, reader, filters, evidence)) return {};
  if (evidence.verdict() != 0) return {evidence.verdict()};
  const kernels::Isa best = kernels::supported_isas().front();
  const int64_t size = best == kernels::Isa::kAvx512 || best == kernels::Isa::kNeon ? 16 : 8;
  if (evidence.hint() == size) return {size};
  return {size, evidence.hint() == 0 ? BlockSize::Doubt::kNoHint : BlockSize::Doubt::kHintAgainst};
}

std::string block_size_record(const ModelProto& model, const Source& source) {
  constexpr unsigned kOpsetImport = 8;
  const int64_t size = recorded_size(model) != 0 ? 0 : likely_block_size(model, source).size;
  std::string bytes;
  if (size == 0) return bytes;
  {
    protozero::pbf_writer writer(bytes);
    protozero::pbf_writer opset(writer, kOpsetImport);
    add_bytes(opset, 1, kRecordDomain);
    opset.add_int64(2, size);
  }
  return bytes;
}

}  // namespace fractile::onnx
