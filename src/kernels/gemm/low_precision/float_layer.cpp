#include "kernels/gemm/low_precision/float_layer.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/platform/memory.hpp"

namespace fractile::kernels {
namespace {

// They come before the panels.
int64_t factors_bytes(const PanelForm& form) {
  return rotates(form.encoding) ? round_up(form.depth * sizeof(float), kAlignment) : 0;
}

}  // namespace

size_t float_layer_filter_bytes(const PanelForm& form) { return factors_bytes(form) + form.panels_bytes(); }

void pack_float_layer_filter(const PanelForm& form, const EncodedWeight& weight, void* packed) {
  if (weight.factors) std::memcpy(packed, weight.factors.data(), weight.factors.size_bytes());
  pack_panels(form, weight, static_cast<std::byte*>(packed) + factors_bytes(form));
}

void decode_float_layer_filter(const PanelForm& form, const void* packed, int64_t output, int64_t tap, float* values) {
  const std::byte* panels = static_cast<const std::byte*>(packed) + factors_bytes(form);
  const auto* factors = static_cast<const float*>(packed);
  for (int64_t first = 0; first < form.channels; first += kScaleBlock) {
    std::array<float, kScaleBlock> block;
    const int64_t size = std::min(kScaleBlock, form.depth - first);
    const int64_t wanted = std::min(size, form.channels - first);
    unpack_channels(form, panels, output, tap, {first, first + size}, block.data());
    if (rotates(form.encoding)) {
      // The rotation is its own inverse, but for a factor that the scales hold.
      record_routines().rotate(block.data(), size);
      for (int64_t c = 0; c < wanted; ++c) block[c] *= factors[first + c];
    }
    std::copy_n(block.begin(), wanted, values + first);
  }
}

FloatLayer::FloatLayer(const Encoding& weights, const ConvProblem& problem, float alpha, Threads threads)
    : plan_(weights, problem, threads),
      input_(input_form(plan_.problem())),
      output_(output_form(plan_.problem())),
      alpha_(alpha) {
  if (input_.strides.lane == 1) return;
  const int64_t span = std::min(plan_.longest_run() * problem.width.stride, input_.width);
  copy_floats_ = round_up(span * problem.in_channels, kAlignment / sizeof(float));
}

size_t FloatLayer::workspace_bytes() const {
  return plan_.workspace_bytes() + plan_.fill_workers() * copy_floats_ * sizeof(float);
}

void FloatLayer::narrow(const PixelRun& run, const ConvArguments& arguments, float* copy) const {
  const PanelForm& form = plan_.form();
  const float* image = arguments.input + run.image * input_.image_floats;
  const float* first = image + (run.y * input_.width + run.x) * input_.strides.row;
  BlockStrides strides = input_.strides;
  if (copy_floats_ != 0) {
    const Range columns{run.x, run.x + (run.count - 1) * run.step + 1};
    copy_window_(image, input_, {{run.y, run.y + 1}, columns, {0, form.channels}}, copy, 0);
    first = copy;
    strides = {.row = form.channels};
  }
  strides.row *= run.step;
  routines_->make_records(form, first, strides, run.count, arguments.filter, run.records);
}

void FloatLayer::run(const ConvArguments& arguments, void* workspace) const {
  auto* records = static_cast<std::byte*>(workspace);
  auto* copies = reinterpret_cast<float*>(records + plan_.workspace_bytes());
  plan_.fill(records, nullptr,
             [&](const PixelRun& run, int worker) { narrow(run, arguments, copies + worker * copy_floats_); });

  Output first = output_at(plan_.problem(), arguments, output_.strides, 0);
  first.alpha = alpha_;
  const auto output_of = [&](const TileSite& site) {
    Output output = first;
    output.c += site.image * output_.image_floats;
    if (output.addend != nullptr) output.addend += site.image * output_.image_floats;
    return output;
  };
  plan_.multiply(
      records, reinterpret_cast<const std::byte*>(arguments.filter) + factors_bytes(plan_.form()),
      [&](const TileSite& site) { routines_->prefetch_output(output_of(site), site); },
      [&](const TileSite& site, const MicroTile& tile) { routines_->store_output(output_of(site), site, tile.sums); });
}

}  // namespace fractile::kernels
