#include "runtime/engine.hpp"

#include <algorithm>
#include <cstring>

#include "base/data.hpp"
#include "base/platform/fork_safe_mutex.hpp"
#include "compile/weights.hpp"

namespace fractile {
namespace {

bool lies_in(const Tensor& tensor, const void* start, size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(tensor.data()) - reinterpret_cast<std::uintptr_t>(start) < bytes;
}

bool lies_in(const Tensor& tensor, const Data& data) {
  const auto holds = [&](const Tensor& other) { return lies_in(tensor, other.data(), other.size_bytes()); };
  return std::ranges::any_of(tensors_in(data), holds);
}

void fill(const Tensor& destination, const Data& result, const std::string& name) {
  if (!result.is_tensor()) throw invalid_argument("output \"{}\" is no tensor, but one was given for it", name);
  const Tensor& source = result.tensor();
  if (source.dtype() != destination.dtype() || !std::ranges::equal(source.shape(), destination.shape())) {
    throw invalid_argument("output \"{}\" is {}, but the tensor given for it is {}", name, source, destination);
  }
  if (source.data() != destination.data() && source.size() > 0)
    std::memcpy(destination.data(), source.data(), source.size_bytes());
}

}  // namespace

// A workplace, taken from the idle ones for one run. The nodes of a list move without allocating.
struct Engine::Lease {
  explicit Lease(Engine& engine) : engine(engine) {
    {
      const std::lock_guard lock(ForkSafeMutex<Engine>::get());
      if (!engine.idle_.empty()) held.splice(held.begin(), engine.idle_, engine.idle_.begin());
    }
    if (held.empty()) held.push_back({Context(*engine.program_), SharedArguments(engine.program_->plan)});
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    held.front().results.clear();
    held.front().shared.drop_copies();
    held.front().context.strings().clear();
    if (!has_succeeded) held.front().context.drop_values();
    const std::lock_guard lock(ForkSafeMutex<Engine>::get());
    engine.idle_.splice(engine.idle_.begin(), held);
  }

  Engine& engine;
  std::list<Workplace> held;
  // std::uncaught_exceptions() cannot tell that in the wheel, where the caller has a C++ runtime of its own.
  bool has_succeeded = false;
};

Engine::Engine(std::unique_ptr<Program> program, Threads threads, std::uint64_t seed)
    : program_(std::move(program)),
      bindings_(program_->segment_count, threads),
      expansions_(program_->target, threads),
      seed_(seed) {
  std::vector<bool> is_unclaimed(program_->plan.slots.size());
  for (const Segment& segment : program_->plan.segments) {
    for (SlotId slot : segment.outputs) is_unclaimed[slot] = !segment.is_dynamic;
  }
  for (SlotId slot : program_->plan.outputs) {
    is_fresh_.push_back(is_unclaimed[slot]);
    is_unclaimed[slot] = false;
  }
}

// A dynamic step may hand on an input, a constant or another output. Strings refer to those, or to the run's memory.
bool Engine::is_shared(size_t output, std::span<const Data> inputs, std::span<const Data> results) const {
  if (results[output].is_tensor() && results[output].tensor().dtype() == DType::kString) return true;
  if (is_fresh_[output]) return false;
  if (!results[output].is_tensor() || results[output].tensor().size_bytes() < kLeastStoredBytes) return true;
  const Tensor& tensor = results[output].tensor();
  const auto holds = [&](const Data& other) { return &other != &results[output] && lies_in(tensor, other); };
  const WeightBlock& weights = program_->weights.host;
  const auto lends = [&](const auto& borrowed) { return lies_in(tensor, borrowed.second); };
  return lies_in(tensor, weights.memory.get(), weights.bytes) || std::ranges::any_of(weights.borrowed, lends) ||
         std::ranges::any_of(inputs, holds) || std::ranges::any_of(results, holds);
}

void Engine::run(std::span<const Data> inputs, std::span<Data> outputs, RunControl control) {
  Lease lease(*this);
  auto& [context, shared, results] = lease.held.front();
  inputs = shared.separate(inputs, outputs);
  const FlushDenormals honoured(false);  // The caller may have asked the processor to flush them.
  context.set_seed(seed_.fetch_add(0xD1B54A32D192ED03));
  results.assign(outputs.begin(), outputs.end());
  Execution(bindings_, expansions_, context, shared, control).run(program_->plan, inputs, results);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].is_tensor()) {
      fill(outputs[i].tensor(), results[i], program_->plan.output_names[i]);
    } else {
      outputs[i] = is_shared(i, inputs, results) ? deep_copy(results[i]) : results[i];
    }
  }
  lease.has_succeeded = true;
}

std::map<std::string, Data> Engine::run(const std::map<std::string, Data>& inputs, RunControl control) {
  const Plan& plan = program_->plan;
  std::vector<Data> ordered;
  for (SlotId slot : plan.inputs)
    ordered.push_back(inputs.contains(plan.slots[slot].name) ? inputs.at(plan.slots[slot].name) : Data());
  std::vector<Data> outputs(plan.outputs.size());
  run(ordered, outputs, control);
  std::map<std::string, Data> named;
  for (size_t i = 0; i < outputs.size(); ++i) named[plan.output_names[i]] = std::move(outputs[i]);
  return named;
}

void Engine::trim() {
  bindings_.clear();
  expansions_.clear();
  std::list<Workplace> dropped;
  const std::lock_guard lock(ForkSafeMutex<Engine>::get());
  dropped.swap(idle_);
}

}  // namespace fractile
