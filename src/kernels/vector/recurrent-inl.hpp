// The gates of recurrent cells.
#include "kernels/vector/recurrent.hpp"

FRACTILE_BEGIN_TARGET
namespace {

HWY_INLINE void update_units(const CellStep& step, int64_t i, Part part) {
  using enum CellStep::Kind;
  const auto from_input = [&](int64_t gate) HWY_ATTR { return part.read(step.from_input + gate * step.size + i); };
  const auto from_hidden = [&](int64_t gate) HWY_ATTR { return part.read(step.from_hidden + gate * step.size + i); };
  const auto sum = [&](int64_t gate) HWY_ATTR { return hn::Add(from_input(gate), from_hidden(gate)); };
  if (step.kind == kRnn) return part.write(tanh(sum(0)), step.hidden + i);
  const Floats second = sigmoid(sum(1));
  if (step.kind == kGruReset) return part.write(hn::Mul(second, part.read(step.hidden + i)), step.cell + i);
  const Floats first = sigmoid(sum(0));
  if (step.kind == kLstm) {
    const Floats cell = hn::MulAdd(sigmoid(sum(2)), part.read(step.cell + i), hn::Mul(first, tanh(sum(3))));
    part.write(cell, step.cell + i);
    return part.write(hn::Mul(second, tanh(cell)), step.hidden + i);
  }
  const Floats candidate = tanh(step.kind == kGru ? hn::MulAdd(second, from_hidden(2), from_input(2)) : sum(2));
  part.write(hn::MulAdd(first, hn::Sub(part.read(step.hidden + i), candidate), candidate), step.hidden + i);
}

HWY_FLATTEN void update_cell(const CellStep& step) {
  for (int64_t i = 0; i < step.size; i += kLanes) update_units(step, i, Part{std::min<int64_t>(kLanes, step.size - i)});
}

}  // namespace
FRACTILE_END_TARGET
