#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "api/onnxruntime/options.hpp"
#include "api/onnxruntime/worker.hpp"
#include "fractile/fractile.hpp"

namespace fractile::ort {

// What the runs of a session share. Those of RunAsync and an I/O binding may outlast the handle.
struct Model {
  Model(fractile::Session compiled, Logger given);

  // Each throws if there is none of that name. The overridable inputs follow the others.
  size_t input_position(std::string_view name) const;
  size_t output_position(std::string_view name) const;
  // Warns of those that are new, since a run may add some.
  void pass_on_notices() const;

  fractile::Session session;
  Logger logger;
  mutable std::atomic<size_t> notices_passed = 0;
  std::map<std::string_view, size_t> inputs;
  std::map<std::string_view, size_t> outputs;
};

struct Session {
  std::shared_ptr<const Model> model;
  decltype(SessionOptions::fixed_extents) fixed_extents;
  Worker worker;  // For RunAsync.
};

}  // namespace fractile::ort
