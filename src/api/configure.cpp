#include "api/targets.hpp"
#include "backends/cpu/cpu.hpp"
#include "backends/plugin/plugin.hpp"
#include "kernels/cpu/isa.hpp"

namespace fractile {

Configuration configure(const SessionOptions& options) {
  kernels::active_isa();
  const Recipe recipe = read_recipe(options.precision);
  Configuration configuration{target_for(options, recipe), nullptr, recipe, {options.fuse}};
  if (!options.plugins.empty()) {
    const auto ops = std::make_shared<OpRegistry>(builtin_ops());
    auto& providers = configuration.target.providers;
    providers.insert(providers.begin(), load_plugins(options.plugins, *ops));
    configuration.ops = ops;
  }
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

std::string version() { return FRACTILE_VERSION; }

std::string isa() { return to_string(kernels::active_isa()); }

}  // namespace fractile
