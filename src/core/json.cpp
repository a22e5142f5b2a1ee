#include "core/json.hpp"

#include <vector>

#include "core/error.hpp"

namespace fractile {

Json parse_stored(std::string_view bytes) {
  constexpr int kMostNesting = 64;
  Json json = Json::parse(bytes);
  std::vector<std::pair<const Json*, int>> waiting{{&json, 0}};
  while (!waiting.empty()) {
    const auto [value, depth] = waiting.back();
    waiting.pop_back();
    if (value->is_number_float() &&
        !(value->get<double>() >= 0 && value->get<double>() <= std::numeric_limits<int>::max()))
      throw invalid_model("its JSON holds the number {}, which is out of range", value->get<double>());
    if (!value->is_structured()) continue;
    if (depth == kMostNesting) throw invalid_model("its JSON nests more than {} deep", kMostNesting);
    for (const Json& item : *value) waiting.emplace_back(&item, depth + 1);
  }
  return json;
}

}  // namespace fractile
