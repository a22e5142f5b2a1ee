#pragma once

#include <map>

#include "compile/plan.hpp"

namespace fractile {

struct RunControl;

// Runs a program's Postponed nodes, each as a program of its own that is compiled for the ranks that it meets.
// Any thread may call it.
class Expansions {
 public:
  static constexpr size_t kMostPerNode = 8;

  Expansions(const Target& target, Threads threads) : target_(target), threads_(threads) {}

  // An output that the decomposition does not give stays absent.
  void run(const Plan& plan, const KernelInfo& step, std::span<const Data> inputs, std::span<Data> outputs,
           const RunControl& control);
  void clear();

 private:
  struct Expansion;

  std::shared_ptr<Expansion> find_or_expand(const Plan& plan, const KernelInfo& step, std::span<const Data> inputs);
  std::shared_ptr<Expansion> expand(const Plan& plan, const KernelInfo& step, std::span<const Data> inputs,
                                    bool fixes_extents) const;

  const Target& target_;
  Threads threads_;
  std::map<const KernelInfo*, std::vector<std::shared_ptr<Expansion>>> by_step_;  // The oldest first.
};

}  // namespace fractile
