#pragma once

#include <map>

#include "compile/select/select.hpp"

namespace fractile {

using SlotId = size_t;
inline constexpr SlotId kAbsent = ~size_t{0};

// One of the model's values in one storage.
struct Slot {
  std::string name;
  Fact type;  // As the model sees it. It has contents only if it is a constant that the host holds plain.
  Storage storage;
  bool is_constant = false;
  void* constant_address = nullptr;
  std::string packing;
  std::vector<StrideRule> stride_rules;  // Of its readers.
  bool is_named = false;                 // It holds a tensor that the model names, before any rounding that follows.

  // A kernel may hold a weight in a form of its own.
  bool is_readable() const { return !is_constant || (packing.empty() && constant_address != nullptr); }
};

struct Plan;

// All that was decided about one node, or one inserted conversion.
struct KernelInfo : Choice {
  enum class Role { kNode, kAtBind, kDynamic, kConversion };

  Role role = Role::kNode;
  // Its operator, name, origins and notes, but no edges. Null for a conversion.
  const Node* node = nullptr;
  std::vector<SlotId> inputs;
  std::vector<SlotId> outputs;
  size_t stream = 0;  // 0 is the caller's thread, and the others are the accelerator's.
  std::vector<Plan> subplans;
};

// Steps that are bound together and then replayed, or one dynamic step. What passes between segments is on the heap.
struct Segment {
  size_t id = 0;  // Unique in its Program.
  size_t first_step = 0;
  size_t end_step = 0;
  bool is_dynamic = false;
  std::vector<SlotId> inputs;
  std::vector<SlotId> keyed_inputs;  // Those whose contents decide shapes, and so select the binding.
  std::vector<SlotId> outputs;
  std::vector<SlotId> last_reads;  // Dropped when it has run.
};

// One graph, compiled.
struct Plan {
  size_t id = 0;  // Unique in its Program.
  std::vector<Slot> slots;
  std::vector<KernelInfo> steps;
  std::vector<Segment> segments;
  std::vector<SlotId> inputs;
  std::vector<SlotId> outputs;
  std::vector<std::string> output_names;
};

// The large and the converted constants of all plans, in one block for the host and one for the accelerator.
struct WeightBlock {
  std::shared_ptr<std::byte> memory;
  size_t bytes = 0;
  // Weights that are read where they lie in a file, by the offset of the place that is left empty for each.
  std::map<size_t, Tensor> borrowed;
};
struct Weights {
  WeightBlock host;
  WeightBlock device;
};

// A model, compiled. It refers to nothing of its graph, nor of its files unless it was asked to map weights.
struct Program {
  Target target;
  Plan plan;
  Weights weights;
  size_t plan_count = 0;
  size_t segment_count = 0;
  Graph nodes;  // Owns what KernelInfo::node points to.
};

// Visits the steps of a plan and of its sub-plans.
void for_each_step(const Plan& plan, FunctionRef<void(const Plan&, const KernelInfo&)> visit);

// How errors and reports name a step: node "conv1" (Conv), or TransData of "x".
std::string describe(const Plan& plan, const KernelInfo& step);

}  // namespace fractile
