// One translation unit for several kernels, as parsing Highway for each target takes longer than compiling them.
#include "kernels/attention/routines.hpp"

#include "kernels/cpu/isa.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/routines.cpp"
#include <hwy/foreach_target.h>

#include "kernels/attention/rows-inl.hpp"
#include "kernels/attention/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {

AttentionMethod target_attention_method(const AttentionProblem& p, bool few_queries) {
  if (few_queries) return {attend_row, 1, 1, row_scratch_floats(p)};
  return {attend_tiles, kLanes, kMaxTiles * kTileQueries, tiles_scratch_floats(p)};
}

}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fractile::kernels {

HWY_EXPORT(target_attention_method);

AttentionMethod attention_method(const AttentionProblem& problem, bool few_queries) {
  active_isa();
  return HWY_DYNAMIC_DISPATCH(target_attention_method)(problem, few_queries);
}

}  // namespace fractile::kernels
#endif
