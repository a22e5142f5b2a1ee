// GridSample of images, and RoiAlign that averages.
#include "backends/cpu/wiring.hpp"
#include "base/convert_elements.hpp"
#include "base/platform/memory.hpp"
#include "kernels/image/blend.hpp"
#include "kernels/image/grid.hpp"
#include "ops/vision/detection.hpp"
#include "ops/vision/grid.hpp"

namespace fractile::cpu {
namespace {

using kernels::AxisTap;
using kernels::Blend;

Blend blend_of(const BindArguments& arguments) {
  return {image_of(arguments.inputs[0]), image_of(arguments.outputs[0])};
}

float* pixel_at(const kernels::Image& output, float* y, int64_t image, int64_t pixel) {
  return y + image * output.batch_stride + pixel * output.pixel_stride;
}

std::span<const AxisTap> grid_taps(const GridSample& op, float coordinate, int64_t extent, std::span<AxisTap> taps) {
  std::array<GridSample::Tap, GridSample::kMostAxisTaps> exact;
  size_t count = 0;
  for (const auto& [index, weight] : op.axis_taps(coordinate, extent, exact))
    taps[count++] = {index, static_cast<float>(weight)};
  return taps.first(count);
}

Task bind_grid(const GridSample& op, const BindArguments& arguments) {
  const Blend blend = blend_of(arguments);
  const Threads threads = arguments.threads.for_work(blend.estimate_ns(static_cast<double>(op.taps_per_axis())));
  return {[op, blend, threads, blend_pixel = kernels::pixel_blender()](const Launch& launch) {
    const int64_t points = blend.output.pixels();
    threads.run_ranges(blend.output.batch * points, 1, [&](int64_t begin, int64_t end, int) {
      std::array<AxisTap, GridSample::kMostAxisTaps> rows;
      std::array<AxisTap, GridSample::kMostAxisTaps> columns;
      for (int64_t point = begin; point < end; ++point) {
        const int64_t image = point / points;
        const float* place = launch.input<float>(1) + 2 * point;
        blend_pixel(blend, launch.input<float>(0) + image * blend.input.batch_stride,
                    grid_taps(op, place[1], blend.input.height, rows),
                    grid_taps(op, place[0], blend.input.width, columns),
                    pixel_at(blend.output, launch.output<float>(), image, point - image * points));
      }
    });
  }};
}

kernels::GridProblem grid_problem(const GridSample& op, const BindArguments& arguments) {
  using enum kernels::GridProblem::Padding;
  const Shape& x = arguments.inputs[0].shape;
  const auto padding = op.padding_mode == GridSample::Padding::kZeros    ? kZeros
                       : op.padding_mode == GridSample::Padding::kBorder ? kBorder
                                                                         : kReflection;
  return {x[0], x[1], x.slice(2), arguments.outputs[0].shape.product(2), op.taps_per_axis(), padding, op.align_corners};
}

void offer_planar_grid(const Node& node, const GridSample& op, Offers& offers) {
  using kernels::GridSampler;
  if (Shape::filled(node.input(0)->rank() - 2, op.taps_per_axis()).product() > GridSampler::kMostTaps) return;
  add_offer(
      offers, node, plain_signature(node, "sample"),
      [&](const BindArguments& typical) { return GridSampler::estimate_ns(grid_problem(op, typical)); },
      [op, reference = node.shared_op()](const BindArguments& arguments) -> Task {
        const kernels::GridProblem problem = grid_problem(op, arguments);
        if (problem.extents.product() > GridSampler::kMostPlaneSize) return bind_reference(reference, arguments);
        return {[kernel = GridSampler(problem, arguments.threads)](const Launch& launch) {
          kernel.run(launch.input<float>(0), launch.input<float>(1), launch.output<float>());
        }};
      });
}

// One thread's tables for one axis of a bin.
class BinAxis {
 public:
  static constexpr int64_t kSampleBytes = sizeof(RoiAlign::Sample) + 2 * sizeof(AxisTap);

  BinAxis(std::byte* memory, int64_t samples)
      : samples_(reinterpret_cast<RoiAlign::Sample*>(memory), samples),
        taps_(reinterpret_cast<AxisTap*>(memory + samples_.size_bytes())) {}

  // Neighbouring samples share pixels, whose weights are added up.
  std::span<const AxisTap> taps(const RoiAlign& op, float from, float to, int64_t bin, int64_t bins, int64_t extent) {
    const auto [inside, total] = op.sample_bin(from, to, bin, bins, extent, samples_);
    size_t count = 0;
    for (const RoiAlign::Sample& sample : inside) {
      for (size_t side = 0; side < 2; ++side) {
        size_t tap = count - std::min<size_t>(count, 2);
        while (tap < count && taps_[tap].index != sample.pixels[side]) ++tap;
        if (tap == count) taps_[count++] = {sample.pixels[side], 0};
        taps_[tap].weight += static_cast<float>(sample.weights[side] / static_cast<double>(total));
      }
    }
    return {taps_, count};
  }

 private:
  std::span<RoiAlign::Sample> samples_;
  AxisTap* taps_;
};

// Each sample lies between two pixels of an axis.
double typical_taps(const RoiAlign& op) {
  return 2 * static_cast<double>(op.sampling_ratio > 0 ? op.sampling_ratio : cost::kTypicalRoiSamples);
}

Task bind_regions(const RoiAlign& op, const BindArguments& arguments) {
  const Blend blend = blend_of(arguments);
  const Threads threads = arguments.threads.for_work(blend.estimate_ns(typical_taps(op)));
  const int64_t regions = blend.output.batch;
  const int64_t samples = op.most_inside(std::max(blend.input.height, blend.input.width));
  const int64_t axis_bytes = round_up(checked_mul(samples, BinAxis::kSampleBytes), kAlignment);
  const size_t tables_bytes = checked_bytes({threads.count(), 2}, axis_bytes);
  const auto run = [=, blend_pixel = kernels::pixel_blender(),
                    index_dtype = arguments.inputs[2].dtype](const Launch& launch) {
    auto* tables = static_cast<std::byte*>(launch.workspace);
    auto* images = reinterpret_cast<int64_t*>(tables + tables_bytes);
    convert(index_dtype, launch.inputs[2], DType::kInt64, images, regions);
    const auto box_of = [&](int64_t region) {
      return std::span<const float, 4>(launch.input<float>(1) + 4 * region, 4);
    };
    // A worker must not throw.
    for (int64_t region = 0; region < regions; ++region)
      op.check_region(box_of(region), images[region], blend.input.batch);
    threads.run_ranges(regions * op.output_height, 1, [&](int64_t begin, int64_t end, int worker) {
      BinAxis down(tables + axis_bytes * 2 * worker, samples);
      BinAxis across(tables + axis_bytes * 2 * worker + axis_bytes, samples);
      for (int64_t line = begin; line < end; ++line) {
        const int64_t region = line / op.output_height;
        const int64_t row = line % op.output_height;
        const auto box = box_of(region);
        const auto rows = down.taps(op, box[1], box[3], row, op.output_height, blend.input.height);
        for (int64_t column = 0; column < op.output_width; ++column) {
          blend_pixel(blend, launch.input<float>(0) + images[region] * blend.input.batch_stride, rows,
                      across.taps(op, box[0], box[2], column, op.output_width, blend.input.width),
                      pixel_at(blend.output, launch.output<float>(), region, row * op.output_width + column));
        }
      }
    });
  };
  return {run, tables_bytes + checked_bytes({regions}, sizeof(int64_t))};
}

}  // namespace

void offer_sampling(const Node& node, Offers& offers) {
  const auto* grid = node.op_if<GridSample>();
  const auto* regions = node.op_if<RoiAlign>();
  if (grid == nullptr && regions == nullptr) return;
  const Fact& x = node.input(0)->fact;
  if (x.dtype != DType::kFloat32 || node.input(1)->dtype() != DType::kFloat32 || !x.shape)
    return offers.decline("sample", "needs float32 and a known rank");
  if (grid != nullptr) offer_planar_grid(node, *grid, offers);
  if (x.shape->size() != 4) return;
  if (regions != nullptr && regions->mode != RoiAlign::Mode::kAverage) return offers.decline("sample", "only averages");
  const double taps = grid != nullptr ? static_cast<double>(grid->taps_per_axis()) : typical_taps(*regions);
  const Bind bind = grid != nullptr ? Bind(std::bind_front(bind_grid, *grid)) : std::bind_front(bind_regions, *regions);
  for (const Layout& layout : image_layouts(x)) {
    if (grid != nullptr && layout.is_plain()) continue;
    add_offer(
        offers, node, image_signature(node, "sample", layout),
        [&](const BindArguments& typical) { return blend_of(typical).estimate_ns(taps); }, bind);
  }
}

}  // namespace fractile::cpu
