#pragma once

#include "fractile/fractile.hpp"
#include "runtime/engine.hpp"
#include "tools/dump/dump_reader.hpp"

namespace fractile {

// One output of one node, as a reference is asked for it.
struct TensorId {
  std::string node;
  size_t slot;
  std::string name;
};

// The tensors that a run is compared with.
class Reference {
 public:
  virtual ~Reference() = default;
  // The next one of that identity, which a loop makes many times; an empty handle if there is none.
  virtual Tensor take(const TensorId& id, const Shape& shape) = 0;
  // The model's outputs, if it has them all.
  virtual std::optional<NamedData> finish() = 0;
};

// Runs `engine` only as far as it is asked, and holds only what `subject` has yet to ask for.
std::unique_ptr<Reference> run_reference(Engine& engine, const NamedData& inputs, const Plan& subject);

// Reads each tensor when it is asked for.
std::unique_ptr<Reference> dump_reference(const DumpContents& dump);

}  // namespace fractile
