#include "kernels/conv/chain.hpp"

#include <algorithm>
#include <numeric>

#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/machine.hpp"

namespace fractile::kernels {
namespace {

// Shorter bands spend too much on starting their products.
constexpr int64_t kLeastBandPixels = 112;
// The ring of a chunk of channels, of which only the newest rows need be in the first-level cache.
constexpr int64_t kChunkFloats = 12'000;
// A thread's first band expands rows that its neighbour does too, so a part is at least this many filters high.
constexpr int64_t kLeastPartFilters = 2;

bool is_pointwise(const ConvProblem& p) {
  const auto is_one = [](const ConvAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.input == axis.output;
  };
  return is_one(p.height) && is_one(p.width);
}

bool is_dense(const ConvProblem& p) {
  return p.groups == 1 && !p.transposed && !p.depth && p.height.dilation == 1 && p.width.dilation == 1 &&
         !conv_algorithms(p).empty();
}

// The inputs that some outputs read, padding included.
Range inputs_of(const ConvAxis& axis, Range outputs) {
  return {outputs.begin * axis.stride - axis.pad_begin, (outputs.end - 1) * axis.stride - axis.pad_begin + axis.kernel};
}

double products_ns(const ConvProblem& p) {
  return product_ns(p.batch * p.height.output * p.width.output, p.out_channels, p.taps() * p.in_channels,
                    activation_operations(p.activation));
}

}  // namespace

bool ConvChain::applies(const ChainProblem& p) {
  const ConvProblem& depthwise = p.depthwise;
  return band_convolver(depthwise) != nullptr && !conv_algorithms(depthwise).empty() &&
         depthwise.out_channels % float_lanes() == 0 &&
         (p.expand ? is_dense(*p.expand) : depthwise.input_layout != ImageLayout::kPlain) &&
         (p.project ? is_dense(*p.project) && is_pointwise(*p.project)
                    : depthwise.output_layout != ImageLayout::kPlain);
}

ConvChain::ConvChain(const ChainProblem& problem, Threads threads)
    : problem_(problem),
      channels_(problem.depthwise.out_channels),
      input_(input_form(problem.expand.value_or(problem.depthwise))),
      output_(output_form(problem.project.value_or(problem.depthwise))),
      convolve_band_(band_convolver(problem.depthwise)),
      chunk_channels_(channels_),
      depthwise_input_(input_.strides) {
  const ConvAxis& height = problem.depthwise.height;
  const ConvAxis& width = problem.depthwise.width;
  band_rows_ =
      std::min(ceil_div(kLeastBandPixels, std::max<int64_t>(width.output, 1)), std::max<int64_t>(height.output, 1));
  held_rows_ = std::max<int64_t>(height.input, 1);
  if (problem.expand) plan_expansion(*problem.expand);
  zero_floats_ = round_up(width.input * depthwise_input_.row, kLineFloats);
  if (problem.project) filtered_floats_ = round_up(band_rows_ * width.output * channels_, kLineFloats);

  threads_ = threads.for_work(estimate_ns());
  const int64_t batch = std::max<int64_t>(problem.depthwise.batch, 1);
  const int64_t most_parts = std::max<int64_t>(1, height.input / (kLeastPartFilters * height.kernel));
  parts_ = std::min(threads_.count() / std::gcd<int64_t>(threads_.count(), batch), most_parts);
}

void ConvChain::plan_expansion(const ConvProblem& p) {
  const int64_t lanes = kernels_->lanes;
  held_rows_ = inputs_of(problem_.depthwise.height, {0, band_rows_}).size();
  // An odd number of cache lines between blocks spreads them over the sets of a cache.
  depthwise_input_ = {lanes, (ceil_div(held_rows_ * p.width.output * lanes, kLineFloats) | 1) * kLineFloats, 1};
  expanded_floats_ = channels_ / lanes * depthwise_input_.block;
  const int64_t panel = kernels_->panel_columns;
  chunk_channels_ = std::max<int64_t>(1, kChunkFloats / (panel / lanes * depthwise_input_.block)) * panel;

  window_columns_ = inputs_of(p.width, {0, p.width.output});
  source_pitch_ = window_columns_.size() * p.in_channels;
  if (is_pointwise(p) && p.input_layout == ImageLayout::kChannelsLast) return;
  window_floats_ = round_up(checked_mul(inputs_of(p.height, {0, held_rows_}).size(), source_pitch_), kLineFloats);
  for (int64_t y = 0; !is_pointwise(p) && y < p.height.kernel; ++y)
    segments_.push_back({y * source_pitch_, p.width.kernel * p.in_channels});
}

double ConvChain::estimate_ns() const {
  const ChainProblem& p = problem_;
  const auto batch = static_cast<double>(p.depthwise.batch);
  double compute_ns = depthwise_bands_ns(p.depthwise);
  if (p.expand) compute_ns += products_ns(*p.expand);
  if (p.project) compute_ns += products_ns(*p.project);
  const auto vectors = [&](const ImageForm& form) {
    return batch * static_cast<double>(form.image_floats) / kernels_->lanes;
  };
  if (window_floats_ != 0) {
    const bool is_plain = p.expand->input_layout == ImageLayout::kPlain;
    compute_ns += vectors(input_) * (is_plain ? cost::kPlainWindowCycles : cost::kWindowCycles) * Machine::kCycleNs;
  }
  // The depthwise convolution takes one vector of channels at a time, and so prefers them in planes.
  const auto strided_ns = [&](ImageLayout layout, const ImageForm& form) {
    return layout == ImageLayout::kChannelsLast ? vectors(form) * cost::kStridedVectorOperations * operation_ns() : 0;
  };
  if (!p.expand) compute_ns += strided_ns(p.depthwise.input_layout, input_);
  if (!p.project) compute_ns += strided_ns(p.depthwise.output_layout, output_);
  const double bytes = batch * static_cast<double>((input_.image_floats + output_.image_floats) * sizeof(float));
  return Machine::kCallNs + overlapped_ns(compute_ns, machine().traffic_ns(bytes));
}

void ConvChain::run(const ChainArguments& arguments, void* workspace) const {
  float* totals = static_cast<float*>(workspace) + threads_.count() * scratch_floats();
  std::fill_n(totals, totals_floats(), 0.0F);
  threads_.run(tasks(), [&](int64_t task, int worker) {
    float* zeros = static_cast<float*>(workspace) + worker * scratch_floats();
    float* window = std::fill_n(zeros, zero_floats_, 0.0F);
    run_rows(arguments, task / parts_, part_of(output_.height, parts_, task % parts_),
             {zeros, window, window + window_floats_, window + window_floats_ + expanded_floats_},
             problem_.has_means ? totals + task * channels_ : nullptr);
  });
  const auto pixels = static_cast<float>(output_.height * output_.width);
  for (int64_t image = 0; problem_.has_means && image < problem_.depthwise.batch; ++image) {
    float* sums = totals + image * parts_ * channels_;
    for (int64_t part = 1; part < parts_; ++part) {
      for (int64_t c = 0; c < channels_; ++c) sums[c] += sums[part * channels_ + c];
    }
    for (int64_t c = 0; c < channels_; ++c) arguments.means[image * channels_ + c] = sums[c] / pixels;
  }
}

void ConvChain::run_rows(const ChainArguments& arguments, int64_t image, Range rows, const Scratch& scratch,
                         float* totals) const {
  const ConvAxis& height = problem_.depthwise.height;
  const float* input = arguments.input + image * input_.image_floats;
  DepthwiseBand band{.problem = problem_.depthwise,
                     .input = problem_.expand ? scratch.expanded : input,
                     .input_strides = depthwise_input_,
                     .held_rows = held_rows_,
                     .zeros = scratch.zeros,
                     .filter = arguments.depthwise.filter,
                     .bias = arguments.depthwise.bias,
                     .output_strides = problem_.project ? BlockStrides{channels_, kernels_->lanes, 1} : output_.strides,
                     .totals = totals};
  Range fresh;  // The rows that are expanded for this band.
  for (int64_t y = rows.begin; y < rows.end; y += band_rows_) {
    band.rows = {y, std::min(rows.end, y + band_rows_)};
    const int64_t offset = image * output_.image_floats + y * output_.width * output_.strides.row;
    band.output = problem_.project ? scratch.filtered : arguments.output + offset;
    const Range read = inputs_of(height, band.rows);
    fresh = {std::max(read.begin, fresh.end), std::max(std::min(read.end, height.input), fresh.end)};
    const bool expands = problem_.expand && fresh.size() > 0 && problem_.expand->width.output > 0;
    if (expands && window_floats_ != 0) copy_input(input, fresh, scratch.window);
    for (int64_t c = 0; c < channels_; c += chunk_channels_) {
      band.channels = {c, std::min(channels_, c + chunk_channels_)};
      if (expands) {
        expand(arguments.expand, window_floats_ != 0 ? scratch.window : input + fresh.begin * source_pitch_, fresh,
               band.channels, scratch.expanded);
      }
      convolve_band_(band);
    }
    if (problem_.project) project(arguments, offset, band.rows.size(), scratch.filtered);
  }
}

void ConvChain::copy_input(const float* image, Range rows, float* window) const {
  const ConvProblem& p = *problem_.expand;
  copy_window_(image, input_, {inputs_of(p.height, rows), window_columns_, {0, p.in_channels}}, window, source_pitch_);
}

void ConvChain::expand(const ChainArguments::Layer& layer, const float* source, Range rows, Range channels,
                       float* ring) const {
  const ConvProblem& p = *problem_.expand;
  const int64_t k = p.taps() * p.in_channels;
  // The rows of a pointwise layer follow each other evenly, up to the end of the ring.
  for (int64_t y = rows.begin, count = 0; y < rows.end; y += count) {
    const int64_t held = y % held_rows_;
    count = segments_.empty() ? std::min(rows.end - y, held_rows_ - held) : 1;
    kernels_->multiply({.m = count * p.width.output,
                        .n = channels.size(),
                        .k = k,
                        .a = source + (y - rows.begin) * p.height.stride * source_pitch_,
                        .a_stride = p.width.stride * p.in_channels,
                        .segments = segments_,
                        .b = layer.filter + channels.begin * k,
                        .output = {.c = ring + held * p.width.output * depthwise_input_.row,
                                   .c_strides = depthwise_input_,
                                   .bias = layer.bias,
                                   .activation = p.activation},
                        .first_column = channels.begin});
  }
}

void ConvChain::project(const ChainArguments& arguments, int64_t offset, int64_t rows, const float* filtered) const {
  const ConvProblem& p = *problem_.project;
  std::optional<FlushDenormals> mode;
  if (arguments.residual != nullptr) mode.emplace(false);
  const ConvArguments ends{.bias = arguments.project.bias, .residual = arguments.residual, .output = arguments.output};
  kernels_->multiply({.m = rows * output_.width,
                      .n = p.out_channels,
                      .k = channels_,
                      .a = filtered,
                      .a_stride = channels_,
                      .b = arguments.project.filter,
                      .output = output_at(p, ends, output_.strides, offset)});
}

bool GatedConv::gains(const ConvProblem& p) {
  constexpr int64_t kLeastPixelsPerOutput = 4;
  return is_dense(p) && is_pointwise(p) && p.height.input * p.width.input >= kLeastPixelsPerOutput * p.out_channels;
}

GatedConv::GatedConv(const ConvProblem& problem, bool is_shared, Threads threads)
    : problem_(problem), images_(is_shared ? 1 : problem.batch) {
  if (!is_shared) problem_.batch = 1;
  conv_ = make_conv(ConvAlgorithm::kDirect, problem_, threads);
  input_floats_ = input_form(problem_).image_floats;
  output_floats_ = output_form(problem_).image_floats;
  filter_floats_ = round_up(kernels_->packed_floats(problem.in_channels, problem.out_channels), kLineFloats);
}

double GatedConv::estimate_ns() const {
  return static_cast<double>(images_) *
         (copy_ns(static_cast<double>(filter_floats_ * sizeof(float))) + conv_->estimate_ns());
}

void GatedConv::run(const ConvArguments& arguments, const float* gates, void* workspace) const {
  std::optional<FlushDenormals> mode;
  if (arguments.residual != nullptr) mode.emplace(false);
  const int64_t k = problem_.in_channels;
  auto* filter = static_cast<float*>(workspace);
  for (int64_t image = 0; image < images_; ++image, gates += k) {
    for (int64_t column = 0; column < problem_.out_channels; column += kernels_->panel_columns) {
      const int64_t width = kernels_->panel_width(problem_.out_channels, column);
      for (int64_t row = 0, first = column * k; row < k; ++row, first += width) {
        std::transform(arguments.filter + first, arguments.filter + first + width, filter + first,
                       [gate = gates[row]](float weight) { return weight * gate; });
      }
    }
    conv_->run({arguments.input + image * input_floats_, filter, arguments.bias,
                arguments.residual != nullptr ? arguments.residual + image * output_floats_ : nullptr,
                arguments.output + image * output_floats_},
               filter + filter_floats_);
  }
}

}  // namespace fractile::kernels
