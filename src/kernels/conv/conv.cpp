#include "kernels/conv/conv.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/platform/memory.hpp"
#include "kernels/conv/method.hpp"
#include "kernels/cpu/isa.hpp"

namespace fractile::kernels {
namespace {

// In the order of ConvAlgorithm.
constexpr std::array kMethods = {direct_conv,        depthwise_conv, winograd2_conv, winograd4_conv,
                                 winograd_line_conv, dots_conv,      paired_conv};

ConvMethod method(ConvAlgorithm algorithm) { return kMethods[static_cast<size_t>(algorithm)](); }

// Keeps the arithmetic on padded windows far from overflow.
bool is_moderate(const ConvAxis& axis) {
  constexpr int64_t kMost = 1 << 16;
  return axis.kernel >= 1 && std::max({axis.kernel, axis.stride, axis.dilation, std::abs(axis.pad_begin)}) <= kMost;
}

}  // namespace

std::string to_string(ConvAlgorithm algorithm) { return std::string(method(algorithm).name); }

std::vector<ConvAlgorithm> conv_algorithms(const ConvProblem& problem) {
  std::vector<ConvAlgorithm> algorithms;
  if (!std::ranges::all_of(std::array{problem.depth.value_or(ConvAxis()), problem.height, problem.width},
                           is_moderate)) {
    return algorithms;
  }
  for (size_t i = 0; i < kMethods.size(); ++i) {
    if (kMethods[i]().applies(problem)) algorithms.push_back(static_cast<ConvAlgorithm>(i));
  }
  return algorithms;
}

size_t packed_filter_bytes(ConvAlgorithm algorithm, const ConvProblem& problem) {
  return method(algorithm).packed_floats(problem) * sizeof(float);
}

void pack_filter(ConvAlgorithm algorithm, const ConvProblem& problem, const float* filter, float* packed,
                 Threads threads) {
  method(algorithm).pack(problem, filter, packed, threads);
}

std::unique_ptr<const Conv> make_conv(ConvAlgorithm algorithm, const ConvProblem& problem, Threads threads) {
  FRACTILE_ASSERT(method(algorithm).applies(problem));
  return method(algorithm).make(problem, threads);
}

ImageForm::ImageForm(ImageLayout layout, int64_t channels, int64_t height, int64_t width, int64_t depth)
    : height(height), width(width) {
  const int64_t lanes = float_lanes();
  const int64_t pixels = depth * height * width;
  if (layout == ImageLayout::kPlain) strides = {1, lanes * pixels, pixels};
  if (layout == ImageLayout::kChannelsLast) strides = {channels, lanes, 1};
  if (layout == ImageLayout::kBlocked) strides = {lanes, lanes * pixels, 1};
  image_floats = pixels * (layout == ImageLayout::kBlocked ? round_up(channels, lanes) : channels);
}

ImageForm input_form(const ConvProblem& p) {
  return {p.input_layout, p.in_channels, p.height.input, p.width.input, p.depth ? p.depth->input : 1};
}

ImageForm output_form(const ConvProblem& p) {
  return {p.output_layout, p.out_channels, p.height.output, p.width.output, p.depth ? p.depth->output : 1};
}

Output output_at(const ConvProblem& problem, const ConvArguments& arguments, const BlockStrides& strides,
                 int64_t offset) {
  return {.c = arguments.output + offset,
          .c_strides = strides,
          .bias = arguments.bias,
          .addend = arguments.residual != nullptr ? arguments.residual + offset : nullptr,
          .addend_strides = strides,
          .activation = problem.activation,
          .zero_padding = problem.output_layout == ImageLayout::kBlocked};
}

void for_each_filter_piece(const ConvProblem& problem, const float* filter, Threads threads,
                           FunctionRef<void(const FilterPiece&)> visit) {
  const ProductKernels& kernels = product_kernels();
  const int64_t outputs = problem.group_outputs();
  const int64_t taps = problem.taps();
  const int64_t k = problem.group_inputs() * taps;
  constexpr int64_t kMostRows = FilterPiece::kMostRows;
  const int64_t rows_at_once = taps > kMostRows ? kMostRows : kMostRows / taps * taps;
  const int64_t panels = ceil_div(outputs, kernels.panel_columns);
  threads.for_work(static_cast<double>(problem.out_channels * k)).run(problem.groups * panels, [&](int64_t task, int) {
    alignas(kAlignment) float values[kMostRows * ProductKernels::kMostPanelColumns];
    const Range columns = part_of(outputs, panels, task % panels, kernels.panel_columns);
    const int64_t width = round_up(columns.size(), kernels.lanes);
    const float* group = filter + task / panels * outputs * k;
    for (int64_t first = 0; first < k; first += rows_at_once) {
      const Range rows{first, std::min(k, first + rows_at_once)};
      if (!problem.transposed)
        kernels.pack({group + columns.begin * k + first, 1, k}, rows.size(), columns.size(), values);
      for (int64_t row = first; problem.transposed && row < rows.end;) {
        const int64_t count = std::min(taps - row % taps, rows.end - row);
        kernels.pack({group + (row / taps * outputs + columns.begin) * taps + row % taps, 1, taps}, count,
                     columns.size(), values + (row - first) * width);
        row += count;
      }
      visit({task / panels, columns, rows, width, values});
    }
  });
}

}  // namespace fractile::kernels
