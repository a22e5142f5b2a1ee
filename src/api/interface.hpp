#pragma once

#include "compile/plan.hpp"
#include "frontends/front_end.hpp"

namespace fractile {

// What a model takes and gives, and the checks on a run's arguments.
class Interface : public Declarations {
 public:
  Interface() = default;
  Interface(const Declarations& model, const Plan& plan);

  // The inputs, and then the overridable ones.
  std::vector<Data> by_position(const NamedData& named) const;
  // These two allocate nothing unless they throw.
  void check(std::span<const Data> given, std::span<const Data> destinations) const;
  bool names_agree(std::span<const Data> given) const;
  // Whether two open extents are 0, in one input or in inputs that are all empty. A Reshape may then read a computed 0
  // as "copy this extent" and succeed, whereas the rewrites take it for an extent.
  bool is_degenerate(std::span<const Data> given) const;
  const ValueInfo& input(size_t position) const;

 private:
  struct Axis {
    size_t input;
    size_t axis;
  };

  std::vector<std::pair<Axis, Axis>> named_alike_;
  std::vector<Axis> open_axes_;  // Without those whose name an earlier input has.
};

}  // namespace fractile
