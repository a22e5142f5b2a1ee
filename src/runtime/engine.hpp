#pragma once

#include <atomic>
#include <map>

#include "runtime/execution.hpp"

namespace fractile {

// A compiled program with its bindings and contexts. Any number of threads may run it at once.
class Engine {
 public:
  Engine(std::unique_ptr<Program> program, Threads threads, std::uint64_t seed = 0);

  const Program& program() const { return *program_; }

  // The inputs must fit the plan's. An output that is a tensor already is filled, and must have the right type. The
  // others are set to values that share memory with nothing. An input may share memory with an output that is filled.
  void run(std::span<const Data> inputs, std::span<Data> outputs, RunControl control = {});
  // By name. `inputs` may hold more than the plan takes.
  std::map<std::string, Data> run(const std::map<std::string, Data>& inputs, RunControl control = {});
  // Drops the cached bindings and the idle contexts.
  void trim();

 private:
  struct Lease;
  struct Workplace {
    Context context;
    SharedArguments shared;
    std::vector<Data> results;
  };

  bool is_shared(size_t output, std::span<const Data> inputs, std::span<const Data> results) const;

  std::unique_ptr<Program> program_;
  std::vector<bool> is_fresh_;  // By output: whether a static segment makes it, for that output alone.
  BindingCache bindings_;
  Expansions expansions_;
  std::list<Workplace> idle_;
  std::atomic<std::uint64_t> seed_;
};

}  // namespace fractile
