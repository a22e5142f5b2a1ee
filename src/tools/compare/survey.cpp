#include "tools/compare/survey.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "ops/quant/quantize.hpp"
#include "tools/compare/difference.hpp"
#include "tools/statistics.hpp"
#include "tools/steps.hpp"

namespace fractile {
namespace {

// Masks and overflows would drown the other elements, so they count as 0.
template <class Visit>
void for_each_ordinary(const TensorView& tensor, Visit visit) {
  constexpr double kLargest = 1e30;
  std::array<double, 1024> xs;
  const int64_t size = tensor.size();
  for (int64_t start = 0; start < size; start += std::ssize(xs)) {
    const std::span piece = std::span(xs).first(std::min<int64_t>(std::ssize(xs), size - start));
    widen(tensor, start, piece);
    for (const double x : piece) visit(x > kMaskedScore && x < kLargest ? x : 0);
  }
}

Shape with_axis_moved(Shape shape, size_t from, size_t to) {
  const int64_t extent = shape[from];
  shape.erase(from);
  shape.insert(to, extent);
  return shape;
}

// Whether `last` may be `first` with its channels last. A square matrix is too often the transpose of another by
// mistake, and two results that differ in their shapes must show that.
bool may_be_turned(const Surveyed& last, const Surveyed& first) {
  return with_axis_moved(last.shape, last.shape.size() - 1, 1) == first.shape &&
         (last.shape.size() > 3 || last.shape != first.shape) && !(last.is_result && first.is_result);
}

std::optional<double> single_constant(const Plan& plan, SlotId slot) {
  if (slot == kAbsent) return 0;
  const Tensor& constant = plan.slots[slot].type.constant;
  return constant && constant.size() == 1 ? std::optional(to_vector<double>(constant)[0]) : std::nullopt;
}

// Finds the tensors that hold codes with one constant scale. Their readers have the last word on what they mean.
void find_codes(const Plan& plan, std::map<std::string, Codes>& found) {
  const auto note = [&](const KernelInfo& step, SlotId codes, size_t scale_input) {
    const std::optional<double> scale = single_constant(plan, step.inputs[scale_input]);
    const std::optional<double> zero_point =
        single_constant(plan, scale_input + 1 < step.inputs.size() ? step.inputs[scale_input + 1] : kAbsent);
    const Slot& slot = plan.slots[codes];
    if (scale && zero_point && !slot.is_constant && bit_width(slot.type.dtype) >= 8)
      found.insert_or_assign(slot.name, Codes{slot.type.dtype, *scale, *zero_point});
  };
  for (const KernelInfo& step : plan.steps) {
    if (step.node == nullptr || step.inputs.empty() || step.inputs[0] == kAbsent) continue;
    const Node& node = *step.node;
    if (node.op_if<QuantizeLinear>() != nullptr) {
      note(step, step.outputs[0], QuantizeLinear::kScale);
    } else if (node.op_if<DequantizeLinear>() != nullptr) {
      note(step, step.inputs[0], DequantizeLinear::kScale);
    } else if (node.op_if<QLinearConv>() != nullptr || node.op_if<QLinearMatMul>() != nullptr) {
      note(step, step.inputs[QLinearMatMul::kA], QLinearMatMul::kAScale);
      note(step, step.inputs[QLinearMatMul::kB], QLinearMatMul::kBScale);
      note(step, step.outputs[0], QLinearMatMul::kYScale);
    } else if (node.has_form(Traits::Form::kMovement) || node.has_form(Traits::Form::kPerChannel)) {
      const auto source = found.find(plan.slots[step.inputs[0]].name);
      for (const SlotId output : step.outputs) {
        if (source != found.end() && plan.slots[output].type.dtype == source->second.dtype)
          found.insert_or_assign(plan.slots[output].name, Codes(source->second));
      }
    }
  }
}

class Surveyor final : public Observer {
 public:
  void before(const KernelInfo& step, const Frame& frame) override {
    const Plan& plan = frame.plan();
    if (seen_.insert(&plan).second) find_codes(plan, codes_);
    if (top_ == nullptr) {
      top_ = &plan;
      for (const SlotId input : plan.inputs) add_input(frame, input);
    }
    for (const Plan& subplan : step.subplans) {
      for (const SlotId input : subplan.inputs) sources_[&subplan.slots[input]] = sources_of(plan, step);
    }
  }

  void after(const KernelInfo& step, const Frame& frame) override {
    const Plan& plan = frame.plan();
    if (step.role == KernelInfo::Role::kAtBind) return;  // Shape arithmetic shows in the shapes that it gives.
    Sources sources = sources_of(plan, step);
    for (const Plan& subplan : step.subplans) {
      for (const SlotId output : subplan.outputs) merge(sources, subplan.slots[output]);
    }
    if (step.node != nullptr) note_piece(step);
    for (const SlotId output : step.outputs) {
      const bool is_own = is_model_tensor(plan, step, output) && !is_narrowed_copy(plan, step) && frame.operand(output);
      sources_[&plan.slots[output]] = is_own ? Sources{add_output(step, frame, output, sources)} : sources;
    }
  }

  ModelSurvey finish(NamedData outputs) {
    for (size_t i = 0; top_ != nullptr && i < top_->outputs.size(); ++i) {
      const Slot& slot = top_->slots[top_->outputs[i]];
      for (const size_t source : sources_[&slot]) survey_.tensors[source].is_result = true;
      if (const auto found = survey_.by_name.find(slot.name); found != survey_.by_name.end())
        survey_.by_output[top_->output_names[i]] = found->second;
    }
    survey_.outputs = std::move(outputs);
    return std::move(survey_);
  }

 private:
  using Sources = std::vector<size_t>;

  void merge(Sources& sources, const Slot& slot) {
    for (const size_t source : sources_[&slot]) {
      if (std::ranges::count(sources, source) == 0) sources.push_back(source);
    }
  }

  static Work work_of(const KernelInfo& step) {
    if (step.node->has_form(Traits::Form::kProduct)) return Work::kProduct;
    const std::string op = op_of(step);
    const bool only_converts = op == "QuantizeLinear" || op == "DequantizeLinear" || op == "Cast";
    return only_converts || step.node->has_form(Traits::Form::kMovement) ? Work::kNone : Work::kArithmetic;
  }

  void note_piece(const KernelInfo& step) {
    const KernelInfo*& main = main_steps_[step.node->name];
    if (main == nullptr || work_of(step) >= work_of(*main)) main = &step;
  }

  Sources sources_of(const Plan& plan, const KernelInfo& step) {
    Sources sources;
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (step.inputs[i] != kAbsent && step.signature.inputs[i].is_read) merge(sources, plan.slots[step.inputs[i]]);
    }
    return sources;
  }

  size_t add(const Frame& frame, SlotId slot, Surveyed entry) {
    const Tensor tensor = frame.read(slot).tensor();
    entry.name = frame.plan().slots[slot].name;
    entry.dtype = tensor.dtype();
    entry.shape = tensor.shape();
    if (const auto found = codes_.find(entry.name); found != codes_.end() && found->second.dtype == entry.dtype)
      entry.codes = found->second;
    const Tensor values = entry.codes ? entry.codes->decode(tensor) : tensor;
    entry.sketch = Sketch(view_of(values));
    if (entry.is_real() && entry.shape.size() > 2)
      entry.turned = Sketch(view_of(turned_to_first(values, Turn::kSecondIsChannelsLast)));
    const size_t index = survey_.by_name[entry.name] = survey_.tensors.size();
    for (const size_t input : entry.inputs) survey_.tensors[input].readers.push_back(index);
    survey_.tensors.push_back(std::move(entry));
    return index;
  }

  void add_input(const Frame& frame, SlotId slot) {
    if (frame.operand(slot)) sources_[&frame.plan().slots[slot]] = {add(frame, slot, {})};
  }

  size_t add_output(const KernelInfo& step, const Frame& frame, SlotId slot, const Sources& sources) {
    if (const auto found = survey_.by_name.find(frame.plan().slots[slot].name); found != survey_.by_name.end()) {
      ++survey_.tensors[found->second].times;
      return found->second;
    }
    const KernelInfo& main = *main_steps_.at(step.node->name);
    return add(frame, slot,
               {.node = step.node->name,
                .op = op_of(step),
                .main_op = op_of(main),
                .work = work_of(main),
                .origins = step.node->origins,
                .inputs = sources});
  }

  ModelSurvey survey_;
  const Plan* top_ = nullptr;
  std::unordered_set<const Plan*> seen_;
  std::map<std::string, Codes> codes_;
  std::map<std::string, const KernelInfo*> main_steps_;  // By node.
  std::unordered_map<const Slot*, Sources> sources_;     // The nearest surveyed tensors that each comes from.
};

}  // namespace

Sketch::Sketch(const TensorView& tensor) {
  const auto count = static_cast<double>(std::max<int64_t>(tensor.size(), 1));
  for_each_ordinary(tensor, [&](double x) { mean_ += x; });
  mean_ /= count;
  std::array<double, std::tuple_size_v<decltype(sums_)>> sums{};
  std::uint64_t random = 0;
  for_each_ordinary(tensor, [&](double x) {
    random = random * 6364136223846793005 + 1442695040888963407;  // Knuth's generator, whose high bits are good.
    sums[(random >> 48) % sums.size()] += random >> 63 != 0 ? x - mean_ : mean_ - x;
    variance_ += (x - mean_) * (x - mean_);
  });
  variance_ /= count;
  for (size_t i = 0; i < sums.size(); ++i) sums_[i] = static_cast<float>(sums[i] / std::sqrt(count));
}

double Sketch::distance_to(const Sketch& other) const {
  double squares = (mean_ - other.mean_) * (mean_ - other.mean_);
  for (size_t i = 0; i < sums_.size(); ++i) {
    const double gap = static_cast<double>(sums_[i]) - other.sums_[i];
    squares += gap * gap;
  }
  const double spread = variance_ + other.variance_;
  return squares == 0 ? 0 : std::sqrt(squares / (spread > 0 ? spread : mean_ * mean_ + other.mean_ * other.mean_));
}

Tensor Codes::decode(const Tensor& codes) const {
  std::vector<float> values = to_vector<float>(codes);
  for (float& value : values) value = (value - static_cast<float>(zero_point)) * static_cast<float>(scale);
  return make_tensor(codes.shape(), values);
}

Tensor Codes::encode(const Tensor& floats) const {
  const Quantizer quantize(dtype);
  std::vector<double> values = to_vector<double>(floats);
  for (double& value : values) value = quantize(value / scale, zero_point);
  return converted(make_tensor(floats.shape(), values), dtype, Overflow::kSaturate);
}

Turn turn_between(const Surveyed& first, const Surveyed& second) {
  Turn best = Turn::kNone;
  double least = first.shape == second.shape ? first.sketch.distance_to(second.sketch) : HUGE_VAL;
  const auto consider = [&](Turn turn, const Surveyed& last, const Surveyed& other) {
    if (!last.turned || !may_be_turned(last, other)) return;
    // Where the shapes allow several orders, the values must clearly speak for another.
    const double gap = last.turned->distance_to(other.sketch);
    if (gap >= 0.75 * least) return;
    best = turn;
    least = gap;
  };
  consider(Turn::kFirstIsChannelsLast, first, second);
  consider(Turn::kSecondIsChannelsLast, second, first);
  // A Reshape may give the very shape that moving the channels would.
  return best != Turn::kNone && first.sketch.distance_to(second.sketch) < 0.5 * least ? Turn::kNone : best;
}

double distance_between(const Surveyed& first, const Surveyed& second) {
  const Turn turn = turn_between(first, second);
  return (turn == Turn::kFirstIsChannelsLast ? first.turned.value_or(first.sketch) : first.sketch)
      .distance_to(turn == Turn::kSecondIsChannelsLast ? second.turned.value_or(second.sketch) : second.sketch);
}

Tensor turned_to_first(const Tensor& second, Turn turn) {
  const Shape shape = second.shape();
  if (turn == Turn::kNone || shape.size() < 3) return second;
  const size_t last = shape.size() - 1;
  const bool is_last = turn == Turn::kSecondIsChannelsLast;
  const int64_t rows = is_last ? shape.product(1, last) : shape[1];
  const int64_t columns = is_last ? shape[last] : shape.product(2);
  Tensor turned(second.dtype(), is_last ? with_axis_moved(shape, last, 1) : with_axis_moved(shape, 1, last));
  const std::byte* from = view_of(second).bytes();
  std::byte* to = view_of(turned).bytes();
  const size_t width = size_of(second.dtype());
  for (int64_t start = 0, size = second.size(); start < size; start += rows * columns) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column)
        std::memcpy(to + (start + column * rows + row) * width, from + (start + row * columns + column) * width, width);
    }
  }
  return turned;
}

const Codes* ModelSurvey::codes_of(const std::string& name) const {
  const auto found = by_name.find(name);
  if (found == by_name.end()) return nullptr;
  const std::optional<Codes>& codes = tensors[found->second].codes;
  return codes ? &*codes : nullptr;
}

void ModelSurvey::walk_back(size_t start, FunctionRef<bool(size_t)> visit) const {
  std::unordered_set<size_t> seen;
  for (std::vector<size_t> waiting{start}; !waiting.empty();) {
    const Surveyed& tensor = tensors[waiting.back()];
    waiting.pop_back();
    for (const size_t input : tensor.inputs) {
      if (seen.insert(input).second && visit(input)) waiting.push_back(input);
    }
  }
}

ModelSurvey survey(const ModelRun& run, RunControl control) {
  Surveyor surveyor;
  control.observer = &surveyor;
  return surveyor.finish(run(control));
}

}  // namespace fractile
