#pragma once

#include "frontends/mindir/primitives/primitives.hpp"
#include "ops/nn/window.hpp"

// How convolutions and pools give their windows.
namespace fractile::mindir {

using List = std::vector<int64_t>;

// One value for each spatial axis. MindSpore also gives one for all of them, or leads them by those of N and C.
List per_axis(const Argument& argument, size_t axes, bool is_channels_last = false);
// The same for amounts, which may be 0.
List amounts_per_axis(const Argument& argument, size_t axes);
// From one amount for each axis to a window's pads.
List on_both_sides(const Argument& argument, size_t axes);
// From a pair for each axis to a window's pads: all leading amounts, and then all trailing ones.
List leading_first(const Argument& argument, size_t axes);

std::string_view pad_mode(const Argument& mode);
// "same" becomes amounts where the extents decide them, since more passes and kernels take those.
void set_padding(const Call& call, Window& window, std::string_view mode, const Value& x);

Value* channels_first(const Call& call, Value* x, bool is_channels_last);
Value* restored(const Call& call, Value* y, bool is_channels_last);
// The primitives of `mint` also take one sample without an axis for the batch.
Value* with_batch_axis(const Call& call, size_t axes, FunctionRef<Value*(Value*)> compute);

}  // namespace fractile::mindir
