#include "api/targets.hpp"

#include "api/build_id.hpp"
#include "api/stored_options.hpp"
#include "core/checksum.hpp"
#include "core/file.hpp"
#include "kernels/isa.hpp"
#include "providers/generic/generic.hpp"
#include "providers/simd/simd.hpp"

namespace fractile {
namespace {

Target target_for(const SessionOptions& options) {
  const std::string name = options.target.empty() ? "cpu" : options.target;
  if (name == "cpu") return {name, {simd_provider(), generic_provider()}};
  if (name == "generic") return {name, {generic_provider()}};
  throw invalid_argument("unknown target \"{}\"; expected cpu, generic, ascend-sim or cuda", name);
}

}  // namespace

Configuration configure(const SessionOptions& options) {
  kernels::active_isa();
  Configuration configuration{target_for(options), nullptr, read_recipe(options.precision), {options.fuse}};
  for (const auto& [name, extents] : options.shapes) {
    try {
      checked_bytes(configuration.typical_shapes[name] = extents, 1);
    } catch (const Error& error) {
      throw invalid_argument("the shape given for \"{}\": {}", name, error.what());
    }
  }
  return configuration;
}

Threads threads_for(const SessionOptions& options) {
  if (options.threads < 0 || options.threads > Threads::kMax) {
    throw invalid_argument("threads must be from 0 (all) to {}, but is {}", Threads::kMax, options.threads);
  }
  return Threads(options.threads > 0 ? options.threads : Threads::available());
}

PlanKey plan_key(const SessionOptions& options) {
  std::vector<std::string> plugins;
  for (const std::string& path : options.plugins)
    plugins.push_back(text("{:016x}", checksum(MappedFile(path).bytes())));
  return {{"build", text("{} ({})", version(), build_id())},
          {"instruction set", isa()},
          {"options", text("{:016x}", checksum(options_to_json(options)))},
          {"plugins", plugins.empty() ? "none" : join(plugins)}};
}

std::string version() { return FRACTILE_VERSION; }

std::string isa() { return to_string(kernels::active_isa()); }

}  // namespace fractile
