#include "api/targets.hpp"

#include "api/stored_options.hpp"
#include "backends/ascend_sim/ascend_sim.hpp"
#include "backends/cpu/cpu.hpp"
#include "backends/cuda/cuda.hpp"
#include "backends/plugin/plugin.hpp"
#include "backends/reference/reference.hpp"
#include "base/io/checksum.hpp"
#include "base/platform/build_id.hpp"
#include "base/platform/file.hpp"
#include "base/spelling.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/gemm/low_precision/micro_kernel.hpp"

namespace fractile {
namespace {

AscendOptions ascend_options(const SessionOptions& options, const Recipe& recipe) {
  AscendOptions ascend{.keep_dtype = options.keep_dtype};
  for (const auto& [node, precision] : recipe.nodes) {
    if (precision == Precision::kFloat32) ascend.float32_nodes.insert(node);
  }
  if (!options.precision_mode.empty()) ascend.mode = parse_precision_mode(options.precision_mode);
  if (!options.overflow_mode.empty()) ascend.overflow = parse_overflow_mode(options.overflow_mode);
  if (options.streams != 0) ascend.streams = options.streams;
  return ascend;
}

void refuse_ascend_options(const SessionOptions& options, std::string_view target) {
  const auto refuse_if = [&](bool is_given, std::string_view option) {
    if (is_given) throw invalid_argument("{} is an option of target ascend-sim, not of {}", option, target);
  };
  refuse_if(!options.precision_mode.empty(), "the precision mode");
  refuse_if(!options.overflow_mode.empty(), "the overflow mode");
  refuse_if(!options.keep_dtype.empty(), "keep_dtype");
  refuse_if(options.streams != 0, "streams");
}

void add_plugins(std::span<const std::string> paths, Configuration& configuration) {
  const auto ops = std::make_shared<OpRegistry>(builtin_ops());
  auto& providers = configuration.target.providers;
  providers.insert(providers.begin(), load_plugins(paths, *ops));
  configuration.ops = ops;
}

Target target_for(const SessionOptions& options, const Recipe& recipe) {
  const std::string name = options.target.empty() ? "cpu" : plain_word(options.target);
  if (same_word(name, "ascend-sim")) return ascend_sim_target(ascend_options(options, recipe));
  refuse_ascend_options(options, name);
  if (name == "cpu") return {name, {simd_provider(), generic_provider()}};
  if (name == "generic") return {name, {generic_provider()}};
  if (name == "cuda") {
    Target target = cuda_target();
    target.providers.insert(target.providers.end(), {simd_provider(), generic_provider()});
    return target;
  }
  throw invalid_argument("unknown target \"{}\"; expected cpu, generic, ascend-sim or cuda", options.target);
}

}  // namespace

Configuration configure(const SessionOptions& options) {
  kernels::active_isa();
  const Recipe recipe = read_recipe(options.precision);
  Configuration configuration{target_for(options, recipe), nullptr, recipe, {options.fuse}};
  if (!options.plugins.empty()) add_plugins(options.plugins, configuration);
  for (const auto& [name, extents] : options.shapes) {
    try {
      checked_bytes(configuration.typical_shapes[name] = extents, 1);
    } catch (const Error& error) {
      throw invalid_argument("the shape given for \"{}\": {}", name, error.what());
    }
  }
  return configuration;
}

Configuration without_shortcuts(Configuration configuration) {
  configuration.rewrite.fuse = false;
  for (std::shared_ptr<const Provider>& provider : configuration.target.providers) {
    if (provider->name() == simd_provider()->name()) provider = plain_products_provider();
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
          {"micro-kernels", kernels::chosen_micro_kernels()},
          {"options", text("{:016x}", checksum(options_to_json(options)))},
          {"plugins", plugins.empty() ? "none" : join(plugins)}};
}

std::string version() { return FRACTILE_VERSION; }

std::string isa() { return to_string(kernels::active_isa()); }

}  // namespace fractile
