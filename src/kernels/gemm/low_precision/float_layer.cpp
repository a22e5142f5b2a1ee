#include "kernels/gemm/low_precision/float_layer.hpp"

#include "base/platform/memory.hpp"

namespace fractile::kernels {
namespace {

// They come before the panels.
int64_t factors_bytes(const NarrowForm& form) {
  return form.arithmetic == Arithmetic::kScaledInt8 ? round_up(form.depth * sizeof(float), kAlignment) : 0;
}

}  // namespace

size_t narrow_filter_bytes(const NarrowForm& form) { return factors_bytes(form) + form.panels_bytes(); }

void pack_narrow_filter(const NarrowForm& form, const float* weights, WeightOrder order, void* packed) {
  float* factors = factors_bytes(form) != 0 ? static_cast<float*>(packed) : nullptr;
  if (factors != nullptr) balance_channels(form, weights, order, factors);
  const WeightStrides strides(form, order);
  const auto pack_vector = product_kernels().pack;
  const auto read = [&](Range outputs, Range channels, int64_t tap, float* values) {
    const float* first = weights + outputs.begin * strides.output + channels.begin * strides.channel + tap;
    pack_vector({first, strides.channel, strides.output}, channels.size(), outputs.size(), values);
  };
  pack_panels(form, read, factors, static_cast<std::byte*>(packed) + factors_bytes(form));
}

NarrowConv::NarrowConv(Arithmetic arithmetic, const ConvProblem& problem, float alpha, Threads threads)
    : plan_(arithmetic, problem, threads),
      input_(input_form(plan_.problem())),
      output_(output_form(plan_.problem())),
      alpha_(alpha) {
  if (input_.strides.lane == 1) return;
  const int64_t span = std::min(plan_.longest_run() * problem.width.stride, input_.width);
  copy_floats_ = round_up(span * problem.in_channels, kAlignment / sizeof(float));
}

size_t NarrowConv::workspace_bytes() const {
  return plan_.records_bytes() + plan_.fill_workers() * copy_floats_ * sizeof(float);
}

void NarrowConv::narrow(const PixelRun& run, const ConvArguments& arguments, float* copy) const {
  const NarrowForm& form = plan_.form();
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
  routines_->narrow_rows(form, first, strides, run.count, arguments.filter, run.records);
}

void NarrowConv::run(const ConvArguments& arguments, void* workspace) const {
  auto* records = static_cast<std::byte*>(workspace);
  auto* copies = reinterpret_cast<float*>(records + plan_.records_bytes());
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
      [&](const TileSite& site, const NarrowTile& tile) { routines_->store_output(output_of(site), site, tile.sums); });
}

}  // namespace fractile::kernels
