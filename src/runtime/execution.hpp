#pragma once

#include "runtime/bind/binding_cache.hpp"
#include "runtime/context.hpp"
#include "runtime/expansions.hpp"
#include "runtime/shared_arguments.hpp"

namespace fractile {

// One run: a plan's segments in turn, and those of the sub-plans that its dynamic steps call.
class Execution {
 public:
  Execution(BindingCache& bindings, Expansions& expansions, Context& context, const SharedArguments& shared,
            RunControl control)
      : bindings_(bindings), expansions_(expansions), context_(context), shared_(shared), control_(control) {}

  // An output that is a tensor already is written in place, if a kernel makes it and has its shape. Others are
  // replaced, and may share memory with inputs, constants and each other.
  void run(const Plan& plan, std::span<const Data> inputs, std::span<Data> outputs);

 private:
  class Io;

  void run_static(const Plan& plan, const Segment& segment, std::span<Data> values);
  void run_dynamic(const Plan& plan, const Segment& segment, std::span<Data> values);

  BindingCache& bindings_;
  Expansions& expansions_;
  Context& context_;
  const SharedArguments& shared_;
  RunControl control_;
};

}  // namespace fractile
