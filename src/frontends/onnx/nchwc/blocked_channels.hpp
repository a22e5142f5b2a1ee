#pragma once

#include <set>

#include "frontends/onnx/proto.hpp"
#include "frontends/onnx/upgrade.hpp"

// The domain com.microsoft.nchwc, which ONNX Runtime writes when it saves an optimised model. Its tensors claim to be
// [N, C, H, W], with C padded to whole blocks, but hold [N, C / block, H, W, block], and its filters are reordered to
// match. They are imported as the plain tensors that they claim to be, and selection chooses their layouts anew.
namespace fractile::onnx {

inline constexpr std::string_view kBlockedDomain = "com.microsoft.nchwc";

// The channels in a block: 8 or 16, as the CPU that saved the model had it. The model does not say which.
struct ChannelBlock {
  // Thrown in place of an error while the other size has not been tried.
  struct Misfit {};

  int64_t size = 0;
  bool is_last_try = false;

  ChannelBlock other() const { return {size == 8 ? 16 : 8, true}; }
};

bool is_blocked_operator(std::string_view op);

// The names in one graph that stand for blocked tensors.
class BlockedTensors {
 public:
  // Says whether a node reads or writes any, and notes those that it writes. Throws if the order of their elements,
  // which the import does not keep, would show in its result.
  bool follow(const NodeProto& node, const Values& inputs);
  void require_plain(std::string_view name) const;
  bool contains(std::string_view name) const { return names_.contains(name); }

 private:
  std::set<std::string_view> names_;
};

// The upgrade of a node that follow() has picked out.
void unblock(SourceNode& node, bool reads_blocks, const ChannelBlock& block);

}  // namespace fractile::onnx
