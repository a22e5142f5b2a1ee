#include "base/io/json.hpp"

#include <vector>

#include "base/error.hpp"
#include "base/spelling.hpp"

namespace fractile {
namespace {

Json with_text(const Json& json) {
  if (json.is_string()) return as_text(json.get_ref<const std::string&>());
  if (!json.is_structured()) return json;
  Json copy(json.type());
  for (auto item = json.begin(); item != json.end(); ++item)
    (json.is_array() ? copy.emplace_back() : copy[as_text(item.key())]) = with_text(*item);
  return copy;
}

}  // namespace

std::string json_text(const Json& json, int indent) { return with_text(json).dump(indent); }

Json parse_stored(std::string_view bytes) {
  constexpr int kMostNesting = 64;
  Json json = Json::parse(text_in(bytes), nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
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
