#pragma once

#include <unordered_map>

#include "compile/plan.hpp"

// A cache that grows by a token a run changes a few extents and nothing else. Where all that follows from those extents
// is affine in their one increment, a binding can serve a range of lengths.
namespace fractile {

// What a slot gains with each unit of length. It has a growing axis or changing contents, but not both.
struct Trend {
  Shape extents;                // Empty if the shape is fixed. Otherwise one entry is positive, and the rest are 0.
  std::vector<int64_t> values;  // Empty unless its contents are known when it is bound, and change.
};
using Trends = std::unordered_map<SlotId, Trend>;

struct LengthRange {
  int64_t span = 0;  // The greatest length less the least.
  Trends trends;     // Of the slots that change.

  const Trend* trend_of(SlotId slot) const;
  // The fact of a slot at another length, `change` away.
  Fact moved(SlotId slot, Fact fact, int64_t change) const;
};

// The range that starts at the segment's present inputs, which change as `inputs` says. It doubles the longest of them,
// unless the model allows less. Throws Error if there is none.
LengthRange find_length_range(const Plan& plan, const Segment& segment, std::span<const Data> values, Trends inputs);

// The fact of one of a segment's inputs. It has contents of its own if they decide shapes.
Fact input_fact(const Plan& plan, const Segment& segment, SlotId slot, const Tensor& tensor);
// The facts of a step's outputs at concrete shapes. Those of a step that runs at bind hold its results.
std::vector<Fact> infer_step(const KernelInfo& step, std::span<const Fact* const> inputs);

}  // namespace fractile
