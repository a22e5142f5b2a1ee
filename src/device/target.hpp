#pragma once

#include "device/device.hpp"
#include "device/provider.hpp"

namespace fractile {

struct Target;

// One rewrite of one graph, without its sub-graphs.
struct Pass {
  std::string_view name;
  void (*run)(Graph& graph, const Target& target);
};

// What a model is compiled for. Each back end builds its own, and api/targets.cpp lists them.
struct Target {
  std::string name;
  std::vector<std::shared_ptr<const Provider>> providers;  // They compete for each node.
  std::vector<Pass> passes;                                // In order. The first one also runs without fusion.
  std::shared_ptr<ComputeDevice> device;                   // The accelerator, which has the target's name, or null.
  int streams = 1;                                         // On the accelerator.
  Overflow overflow = Overflow::kInfinity;                 // Of inserted casts.
  bool emulates_half = false;                              // See passes/precision/half_emulation.hpp.
  bool takes_keep_dtype = false;                           // If so, `tune` also writes such a list.
  std::vector<Precision> tuned_precisions{Precision::kBFloat16, Precision::kInt8};  // What `tune` tries by default.

  void add_pass_after(std::string_view earlier, Pass pass);
  Offers offers_for(const Node& node) const;
  // Whether a provider has something better for the node than its reference evaluation.
  bool has_fast_kernel(const Node& node) const;
};

}  // namespace fractile
