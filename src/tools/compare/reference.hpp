#pragma once

#include "fractile/fractile.hpp"
#include "runtime/engine.hpp"
#include "tools/dump/dump_reader.hpp"

namespace fractile {

// Runs one model on its inputs.
using ModelRun = std::function<NamedData(const RunControl&)>;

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

// For a tensor of the reference, the names under which it will be asked for.
using Wanted = std::multimap<std::string, std::string>;

// Runs only as far as it is asked, and holds only what has yet to be asked for.
std::unique_ptr<Reference> run_reference(ModelRun run, Wanted wanted);
// For the tensors that `subject` names too.
std::unique_ptr<Reference> run_reference(Engine& engine, const NamedData& inputs, const Plan& subject);

// Reads each tensor when it is asked for.
std::unique_ptr<Reference> dump_reference(const DumpContents& dump);

}  // namespace fractile
