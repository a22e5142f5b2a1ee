// Convolution as matrix products whose rows of A are pixels, read tap by tap where they lie. A task whose pixels need
// padding or another layout first copies its window of the input. A transposed convolution is one ordinary
// convolution for each phase of its stride, over the taps that reach the outputs of that phase.
#include <algorithm>
#include <utility>

#include "base/platform/memory.hpp"
#include "kernels/conv/direct_filter.hpp"
#include "kernels/conv/window.hpp"
#include "kernels/cpu/machine.hpp"
#include "kernels/gemm/paired.hpp"

namespace fractile::kernels {
namespace {

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

// The taps of an axis, by phase.
std::vector<std::vector<int64_t>> phases_of(const ConvAxis& axis, bool transposed) {
  std::vector<std::vector<int64_t>> phases(transposed ? axis.stride : 1);
  for (int64_t tap = 0; tap < axis.kernel; ++tap) phases[tap * axis.dilation % phases.size()].push_back(tap);
  return phases;
}

// Along one axis, position q of phase r makes output q * out_step + out_offset + r. Through each tap of the phase it
// reads input q * in_step + in_offset + shifts[tap].
struct Walk {
  Walk(const ConvAxis& axis, bool transposed) : phases(phases_of(axis, transposed)), outputs(axis.output) {
    out_step = static_cast<int64_t>(phases.size());
    reach = (axis.kernel - 1) * axis.dilation / out_step;
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      shifts.push_back(transposed ? reach - tap * axis.dilation / out_step : tap * axis.dilation);
    }
    const int64_t first = floor_div(axis.pad_begin, out_step);
    in_step = transposed ? 1 : axis.stride;
    in_offset = transposed ? first - reach : -axis.pad_begin;
    out_offset = first * out_step - axis.pad_begin;
    positions = outputs == 0 ? 0 : ceil_div(outputs - out_offset, out_step);
    inside = in_offset >= 0 && in_offset + span(positions) + reach <= axis.input;
  }

  // The inputs that one tap reads for `count` positions, and those between them.
  int64_t span(int64_t count) const { return (count - 1) * in_step + 1; }
  int64_t output(int64_t position, int64_t phase) const { return position * out_step + out_offset + phase; }

  // The part of `block` whose outputs in this phase exist.
  Range producing(Range block, int64_t phase) const {
    return {block.begin + (output(block.begin, phase) < 0 ? 1 : 0),
            block.end - (output(block.end - 1, phase) >= outputs ? 1 : 0)};
  }

  // A copy for `count` positions is one strip, or one for each tap where dilation spreads them far apart.
  void size_copy(int64_t count) {
    const auto taps = static_cast<int64_t>(shifts.size());
    strips = taps * span(count) < span(count) + reach ? taps : 1;
    strip_length = span(count) + (strips == 1 ? reach : 0);
  }
  int64_t shift_in_source(int64_t tap) const { return strips == 1 ? shifts[tap] : tap * strip_length; }
  Range strip(int64_t index, Range block) const {
    const int64_t begin = block.begin * in_step + in_offset + (strips == 1 ? 0 : shifts[index]);
    return {begin, begin + span(block.size()) + (strips == 1 ? reach : 0)};
  }

  std::vector<std::vector<int64_t>> phases;
  std::vector<int64_t> shifts;
  int64_t outputs, positions, in_step, in_offset, out_step, out_offset;
  int64_t reach;  // The largest shift.
  bool inside;    // Whether it reads no padding.
  int64_t strips = 1;
  int64_t strip_length = 0;
};

// A pointwise convolution does not care where rows, or even images, end.
ConvProblem flattened(ConvProblem p) {
  const auto is_pointwise = [](const ConvAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.input == axis.output;
  };
  const ConvAxis depth = p.depth.value_or(ConvAxis());
  if (!is_pointwise(depth) || !is_pointwise(p.height) || !is_pointwise(p.width)) return p;
  int64_t pixels = depth.input * p.height.input * p.width.input;
  if (p.input_layout == ImageLayout::kChannelsLast && p.output_layout == ImageLayout::kChannelsLast) {
    pixels *= std::exchange(p.batch, 1);
  }
  p.depth.reset();
  p.height = {};
  p.width = {pixels, pixels};
  return p;
}

class DirectConv final : public Conv {
 public:
  DirectConv(const ConvProblem& problem, Multiplier multiplier, Threads threads)
      : multiplier_(multiplier),
        multiply_(multiplier == Multiplier::kDots ? dot_multiplier() : kernels_->multiply),
        problem_(flattened(problem)),
        depth_(problem_.depth.value_or(ConvAxis())),
        input_(input_form(problem_)),
        output_(output_form(problem_)),
        y_(problem_.height, problem_.transposed),
        x_(problem_.width, problem_.transposed) {
    copies_ = !y_.inside || !x_.inside || problem_.depth || problem_.groups > 1 ||
              problem_.input_layout == ImageLayout::kPlain;
    choose_split(threads);
    if (split_.tasks() == 0) return;
    describe_source();
    for (int64_t row_phase = 0; row_phase < y_.out_step; ++row_phase) {
      for (int64_t column_phase = 0; column_phase < x_.out_step; ++column_phase) add_phase(row_phase, column_phase);
    }
  }

  double estimate_ns() const override { return split_.estimate_ns; }
  size_t workspace_bytes() const override {
    return split_.threads.count() * (copy_floats_ + paired_floats_) * sizeof(float);
  }

  void run(const ConvArguments& arguments, void* workspace) const override {
    PreparedBlocks copied(split_.threads);
    split_.threads.run(products() * split_.tasks(), [&](int64_t index, int worker) {
      const Task task = task_at(index);
      if (task.columns.size() == 0) return;
      const float* image = arguments.input + task.image * input_.image_floats;
      float* copy = static_cast<float*>(workspace) + worker * (copy_floats_ + paired_floats_);
      const bool is_new_block = copied.claim(worker, index / split_.slices);
      if (copies_ && is_new_block) copy_windows(task, image, copy);
      const float* source = copies_ ? copy : first_position(task, image);
      if (!is_paired()) return run_task(task, arguments, source, multiply_);
      run_task(task, arguments, source, [&](Product product) {
        product.b = arguments.filter;
        if (is_new_block) paired_->prepare_rows(product, copy + copy_floats_);
        paired_->multiply(product, copy + copy_floats_);
      });
    });
  }

 private:
  struct Phase {
    int64_t row;
    int64_t column;
    int64_t k = 0;
    std::vector<Segment> segments;
  };

  struct Task {
    int64_t image;
    int64_t slice;  // Of the output's depth.
    int64_t group;
    Range rows;  // Of positions, as are the columns.
    Range columns;
    Range channels;                       // Of the group's outputs.
    std::optional<int64_t> next_channel;  // The first of the next task, if that has the same filter.
  };

  using Multiplication = FunctionRef<void(const Product&)>;

  bool is_paired() const { return multiplier_ == Multiplier::kPairs; }
  int64_t column_grain() const { return is_paired() ? PairedKernels::kTileRows : 1; }
  // A task takes whole rows of positions if they are short, and otherwise part of one.
  int64_t bands() const { return whole_rows_ ? 1 : y_.positions; }
  int64_t products() const { return problem_.batch * depth_.output * problem_.groups * bands(); }

  // Per vector of outputs in all phases, beyond a plain product. Dot products are charged here in full.
  int64_t extra_operations() const {
    const ConvProblem& p = problem_;
    const int64_t lanes = kernels_->lanes;
    const int64_t phases = y_.out_step * x_.out_step;
    const int64_t input_vectors = p.taps() * ceil_div(p.group_inputs(), lanes);
    const auto for_inputs = [&](double each) {
      return static_cast<int64_t>(static_cast<double>(input_vectors) * each);
    };
    if (multiplier_ == Multiplier::kDots)
      return p.group_outputs() * (for_inputs(cost::kDotVectorOperations) + phases * cost::kDotSumOperations);
    int64_t storing = activation_operations(p.activation);
    const bool has_tail = p.group_outputs() % lanes != 0;
    if (p.output_layout == ImageLayout::kPlain || (p.groups > 1 && has_tail)) {
      const int64_t passes = ceil_div(p.taps() * p.group_inputs() + 1, phases * kernels_->block_depth);
      storing += cost::kScatteredLaneOperations * std::min(lanes, p.group_outputs()) * passes;
    } else if (p.output_layout == ImageLayout::kChannelsLast && has_tail) {
      storing += cost::kPartialStoreOperations;
    }
    const bool reads_blocks = p.input_layout == ImageLayout::kBlocked && !copies_;
    return phases * storing + (reads_blocks ? for_inputs(cost::kBlockRestartOperations) : 0);
  }

  void choose_split(Threads threads) {
    const ConvProblem& p = problem_;
    const int64_t pixel_floats = p.group_inputs() * (copies_ ? depth_.kernel * y_.in_step * x_.in_step : 1);
    const int64_t most_rows =
        is_paired()
            ? paired_rows_at_once(p.taps() * p.in_channels)
            : rows_in_cache(std::min(pixel_floats, copies_ ? 2 * kernels_->block_depth : kernels_->block_depth / 2));
    whole_rows_ = y_.positions > 1 && x_.positions <= most_rows;

    const int64_t lanes = kernels_->lanes;
    const double copy_cycles = p.input_layout == ImageLayout::kPlain ? cost::kPlainWindowCycles : cost::kWindowCycles;
    const double copied_vectors = copies_ ? static_cast<double>(pixel_floats) / static_cast<double>(lanes) : 0;
    split_ = split_products({.count = products(),
                             .m = (whole_rows_ ? y_.positions : 1) * x_.positions,
                             .n = p.group_outputs(),
                             .k = multiplier_ == Multiplier::kDots ? 0 : p.taps() * p.group_inputs(),
                             .most_rows = most_rows,
                             .row_grain = whole_rows_ ? std::max<int64_t>(1, x_.positions) : 1,
                             .distinct_b = p.groups,
                             .row_floats = static_cast<double>(pixel_floats),
                             .row_setup_ns = copied_vectors * copy_cycles * Machine::kCycleNs,
                             .finishing_operations = extra_operations(),
                             .is_paired = is_paired()},
                            threads);
  }

  // The products read the input itself, or a task's copy of it.
  void describe_source() {
    const int64_t rows = whole_rows_ ? ceil_div(y_.positions, split_.row_blocks) : 1;
    const int64_t columns =
        whole_rows_ ? x_.positions : round_up(ceil_div(x_.positions, split_.row_blocks), column_grain());
    if (is_paired()) paired_floats_ = paired_->scratch_floats(rows * columns, problem_.taps() * problem_.in_channels);
    source_ = input_.strides;
    pitch_ = input_.width * source_.row;
    if (copies_) {
      y_.size_copy(rows);
      x_.size_copy(columns);
      source_ = {problem_.group_inputs(), kernels_->lanes, 1};
      pitch_ = checked_mul(x_.strips * x_.strip_length, source_.row);
      slice_floats_ = checked_mul(y_.strips * y_.strip_length, pitch_);
      copy_floats_ = round_up(checked_mul(depth_.kernel, slice_floats_), kAlignment / sizeof(float));
    }
    // Rows of a transposed convolution are multiplied one by one, as their outputs are not evenly spaced.
    if (rows == 1 || y_.out_step * x_.out_step > 1) return;
    pixel_offsets_.reserve(rows * columns);
    for (int64_t y = 0; y < rows; ++y) {
      for (int64_t x = 0; x < columns; ++x)
        pixel_offsets_.push_back(y * y_.in_step * pitch_ + x * x_.in_step * source_.row);
    }
  }

  void add_phase(int64_t row_phase, int64_t column_phase) {
    Phase& phase = phases_.emplace_back(Phase{row_phase, column_phase});
    const int64_t channels = problem_.group_inputs();
    const int64_t lanes = kernels_->lanes;
    for (int64_t z = 0; z < depth_.kernel; ++z) {
      for (int64_t y : y_.phases[row_phase]) {
        for (int64_t x : x_.phases[column_phase]) {
          const int64_t pixel =
              z * slice_floats_ + y_.shift_in_source(y) * pitch_ + x_.shift_in_source(x) * source_.row;
          for (int64_t c = 0; c < channels; c += lanes)
            append(phase, {pixel + c / lanes * source_.block, std::min(lanes, channels - c)});
        }
      }
    }
    // The product cuts a row that is all of a piece more evenly by itself.
    if (problem_.taps() == 1 && source_.block == lanes) phase.segments.clear();
  }

  void append(Phase& phase, Segment next) const {
    phase.k += next.depth;
    Segment* last = phase.segments.empty() ? nullptr : &phase.segments.back();
    if (last != nullptr && last->offset + last->depth == next.offset && last->depth < kernels_->block_depth) {
      last->depth += next.depth;
    } else {
      phase.segments.push_back(next);
    }
  }

  // Images come before blocks of channels, so that a thread stays with its part of the filter.
  Task task_at(int64_t index) const {
    const auto take = [&](int64_t count) { return std::exchange(index, index / count) % count; };
    const int64_t row_tasks = split_.row_blocks * split_.slices;
    const int64_t row_task = take(row_tasks);
    const int64_t band = take(bands());
    const int64_t slice = take(depth_.output);
    const int64_t image = take(problem_.batch);
    const Split::Task part = split_.task(take(split_.column_blocks) * row_tasks + row_task);
    return {.image = image,
            .slice = slice,
            .group = index,
            .rows = whole_rows_ ? part_of(y_.positions, split_.row_blocks, part.row_block) : Range{band, band + 1},
            .columns = whole_rows_ ? Range{0, x_.positions}
                                   : part_of(x_.positions, split_.row_blocks, part.row_block, column_grain()),
            .channels = part.columns,
            .next_channel = part.next_column};
  }

  const float* first_position(const Task& task, const float* image) const {
    return image + y_.strip(0, task.rows).begin * pitch_ + x_.strip(0, task.columns).begin * source_.row;
  }

  void copy_windows(const Task& task, const float* image, float* copy) const {
    for (int64_t tap = 0; tap < depth_.kernel; ++tap) {
      const int64_t z = task.slice * depth_.stride - depth_.pad_begin + tap * depth_.dilation;
      if (z >= 0 && z < depth_.input) {
        copy_slice(task, image + z * input_.slice_floats(), copy + tap * slice_floats_);
      } else {
        std::fill_n(copy + tap * slice_floats_, slice_floats_, 0.0F);
      }
    }
  }

  void copy_slice(const Task& task, const float* slice, float* copy) const {
    const Range channels = part_of(problem_.in_channels, problem_.groups, task.group);
    for (int64_t y = 0; y < y_.strips; ++y) {
      for (int64_t x = 0; x < x_.strips; ++x) {
        copy_window_(slice, input_, {y_.strip(y, task.rows), x_.strip(x, task.columns), channels},
                     copy + y * y_.strip_length * pitch_ + x * x_.strip_length * source_.row, pitch_);
      }
    }
  }

  void run_task(const Task& task, const ConvArguments& arguments, const float* source, Multiplication multiply) const {
    const ConvProblem& p = problem_;
    const int64_t padded_outputs = stored_columns(p, multiplier_);
    const float* matrix = arguments.filter + task.group * p.taps() * p.group_inputs() * padded_outputs;
    const float* next_task = task.next_channel ? matrix + *task.next_channel * phases_[0].k : nullptr;
    for (const Phase& phase : phases_) {
      const float* b = matrix + task.channels.begin * phase.k;
      matrix += phase.k * padded_outputs;
      multiply_phase(task, phase, arguments, multiply,
                     {.n = task.channels.size(),
                      .k = phase.k,
                      .a = source,
                      .a_stride = x_.in_step * source_.row,
                      .a_rows = pixel_offsets_.empty() ? nullptr : pixel_offsets_.data(),
                      .segments = phase.segments,
                      .b = b,
                      .cold_b = true,
                      .next_b = &phase == &phases_.back() ? next_task : matrix + task.channels.begin * (&phase)[1].k,
                      .first_column = task.group * p.group_outputs() + task.channels.begin});
    }
  }

  void multiply_phase(const Task& task, const Phase& phase, const ConvArguments& arguments, Multiplication multiply,
                      Product product) const {
    const Range rows = y_.producing(task.rows, phase.row);
    const Range columns = x_.producing(task.columns, phase.column);
    if (columns.size() <= 0) return;
    const float* source = product.a + (columns.begin - task.columns.begin) * product.a_stride;
    const int64_t rows_at_once = product.a_rows != nullptr ? rows.size() : 1;
    const BlockStrides strides{output_.strides.row * x_.out_step, output_.strides.block, output_.strides.lane};
    const int64_t slice = task.image * output_.image_floats + task.slice * output_.slice_floats();
    product.m = rows_at_once * columns.size();
    for (int64_t y = rows.begin; y < rows.end; y += rows_at_once, product.cold_b = false) {
      const int64_t pixel = y_.output(y, phase.row) * output_.width + x_.output(columns.begin, phase.column);
      product.a = source + (y - task.rows.begin) * y_.in_step * pitch_;
      product.output = output_at(problem_, arguments, strides, slice + pixel * output_.strides.row);
      product.output.zero_padding &= product.first_column + product.n == problem_.out_channels;
      multiply(product);
    }
  }

  const ProductKernels* kernels_ = &product_kernels();
  const PairedKernels* paired_ = &paired_kernels();
  CopyWindow copy_window_ = window_copier();
  Multiplier multiplier_;
  Multiply multiply_;
  ConvProblem problem_;
  ConvAxis depth_;
  ImageForm input_;
  ImageForm output_;
  Walk y_;
  Walk x_;
  bool copies_ = false;
  bool whole_rows_ = false;
  Split split_;
  BlockStrides source_;
  int64_t pitch_ = 0;         // From one row of the source to the next.
  int64_t slice_floats_ = 0;  // In a copy.
  int64_t copy_floats_ = 0;
  int64_t paired_floats_ = 0;
  std::vector<int64_t> pixel_offsets_;
  std::vector<Phase> phases_;
};

template <Multiplier kMultiplier>
bool applies(const ConvProblem& p) {
  constexpr int64_t kMostPhases = 4096;
  if (p.transposed && (p.depth || p.height.stride * p.width.stride > kMostPhases)) return false;
  if (kMultiplier == Multiplier::kPairs) return !p.transposed && p.groups == 1 && p.in_channels > 0;
  return kMultiplier == Multiplier::kPanels ||
         (2 * p.group_outputs() <= product_kernels().lanes && p.output_layout != ImageLayout::kBlocked);
}

template <Multiplier kMultiplier>
constexpr ConvMethod direct_method(std::string_view name) {
  return {name, applies<kMultiplier>, [](const ConvProblem& p) { return direct_filter_floats(p, kMultiplier); },
          [](const ConvProblem& p, const float* filter, float* packed, Threads threads) {
            pack_direct_filter(p, kMultiplier, filter, packed, threads);
          },
          [](const ConvProblem& p, Threads threads) -> std::unique_ptr<const Conv> {
            return std::make_unique<DirectConv>(p, kMultiplier, threads);
          }};
}

}  // namespace

ConvMethod direct_conv() { return direct_method<Multiplier::kPanels>("direct"); }
ConvMethod dots_conv() { return direct_method<Multiplier::kDots>("dots"); }
ConvMethod paired_conv() { return direct_method<Multiplier::kPairs>("paired"); }

}  // namespace fractile::kernels
