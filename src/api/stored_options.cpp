#include "api/stored_options.hpp"

#include "base/error.hpp"
#include "base/io/json.hpp"
#include "base/spelling.hpp"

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

}  // namespace fractile
