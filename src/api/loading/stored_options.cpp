#include "api/loading/stored_options.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/io/json.hpp"
#include "base/spelling.hpp"
#include "passes/precision/recipe.hpp"

namespace fractile {

std::string options_to_json(const SessionOptions& options) {
  return dump({{"target", options.target},
               {"recipe", Json::parse(options.precision)},
               {"fuse", options.fuse},
               {"shapes", options.shapes},
               {"precision_mode", plain_word(options.precision_mode)},
               {"overflow_mode", plain_word(options.overflow_mode)},
               {"keep_dtype", options.keep_dtype},
               {"streams", options.streams}});
}

SessionOptions with_stored_options(SessionOptions given, const std::string& json) {
  try {
    const Json stored = Json::parse(json);
    const auto fill = [&](const char* key, auto& option) {
      if (option.empty() && stored.contains(key)) stored[key].get_to(option);
    };
    fill("target", given.target);
    fill("shapes", given.shapes);
    if (same_word(given.target, stored.value("target", ""))) {
      fill("precision_mode", given.precision_mode);
      fill("overflow_mode", given.overflow_mode);
      fill("keep_dtype", given.keep_dtype);
      if (given.streams == 0) given.streams = stored.value("streams", 0);
    }
    if (given.precision.empty()) given.precision = Json(stored.at("recipe").get_ref<const Json::object_t&>()).dump();
    given.fuse = given.fuse && stored.at("fuse").get<bool>();
    return given;
  } catch (const Json::exception& error) {
    throw invalid_model("the plan is damaged: {}", error.what());
  }
}

void refuse_higher_precision(const std::string& recipe, const std::string& json) {
  static constexpr std::array<std::string_view, 7> kAscending{"int4", "int7", "int8", "bf16", "int16", "fp16", "fp32"};
  const Recipe asked = read_recipe(recipe);
  const Recipe stored = read_recipe(with_stored_options({}, json).precision);
  const auto check = [&](const std::string& node) {
    const auto in = [&](const Recipe& of) {
      return to_string(of.nodes.contains(node) ? of.nodes.at(node) : of.fallback);
    };
    if (std::ranges::find(kAscending, in(asked)) <= std::ranges::find(kAscending, in(stored))) return;
    throw invalid_argument("the plan's weights were narrowed for {}, so it cannot run in {}: use the model instead",
                           in(stored), in(asked));
  };
  check("");  // No node has this name, so it gives the default.
  for (const Recipe* each : {&asked, &stored}) {
    for (const auto& [node, precision] : each->nodes) check(node);
  }
}

}  // namespace fractile
