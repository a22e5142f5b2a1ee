#include "passes/precision/recipe.hpp"

#include <algorithm>
#include <filesystem>

#include "base/io/json.hpp"
#include "base/platform/file.hpp"
#include "base/spelling.hpp"

namespace fractile {
namespace {

constexpr std::string_view kFormat = "fractile-recipe";
constexpr std::array<std::string_view, 7> kPrecisions{"fp32", "fp16", "bf16", "int8", "int16", "int4", "int7"};

std::optional<Precision> precision_named(std::string_view name) {
  if (same_word(name, to_string(Precision::kInt7))) return Precision::kInt7;
  try {
    // The others are dtypes, which have several spellings.
    const auto* last = kPrecisions.begin() + static_cast<size_t>(Precision::kInt7);
    const auto* found = std::ranges::find(kPrecisions.begin(), last, parse_dtype(name), parse_dtype);
    if (found == last) return std::nullopt;
    return static_cast<Precision>(found - kPrecisions.begin());
  } catch (const Error&) {
    return std::nullopt;
  }
}

Precision precision_of(std::string_view owner, const Json& name) {
  const std::optional<Precision> precision = name.is_string() ? precision_named(name.get<std::string>()) : std::nullopt;
  return precision ? *precision : throw invalid_model("{} is not one of {}", owner, join(kPrecisions));
}

// No later layer damps the errors of a head. In int4, they would outweigh those of all other layers together.
Recipe with_default(Precision fallback) {
  return {.fallback = fallback, .head = fallback == Precision::kInt4 ? std::optional(Precision::kInt8) : std::nullopt};
}

Recipe parse(std::string_view bytes) {
  try {
    const Json json = parse_stored(bytes);
    if (!json.is_object() || !same_word(json.value("format", ""), kFormat))
      throw invalid_model("it is not a recipe: \"format\" is not \"{}\"", kFormat);
    const auto require = [&](const char* key) {
      if (!json.contains(key)) throw invalid_model("the recipe has no \"{}\"", key);
    };
    require("version");  // It comes first, since another version may have other keys.
    if (json.at("version") != Recipe::kVersion && json.at("version") != std::to_string(Recipe::kVersion)) {
      throw unsupported("the recipe has version {:.40}, but this release reads version {}",
                        json_text(json.at("version"), -1), Recipe::kVersion);
    }
    require("default");
    require("nodes");
    Recipe recipe = with_default(precision_of("the default precision", json.at("default")));
    for (const auto& [name, precision] : json.at("nodes").get_ref<const Json::object_t&>()) {
      recipe.nodes[name] = precision_of(text("the precision of node \"{}\"", name), precision);
    }
    recipe.weights = json.value("weights", "");
    return recipe;
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();  // It starts with the library's number for the error.
    throw invalid_model("it is not a recipe: {}", bytes.empty() ? "it is empty" : reason.substr(reason.find(' ') + 1));
  }
}

}  // namespace

std::string to_string(Precision precision) { return std::string(kPrecisions.at(static_cast<size_t>(precision))); }

std::string to_json(const Recipe& recipe) {
  Json nodes = Json::object();
  for (const auto& [name, precision] : recipe.nodes) nodes[name] = to_string(precision);
  Json json{
      {"format", kFormat}, {"version", Recipe::kVersion}, {"default", to_string(recipe.fallback)}, {"nodes", nodes}};
  if (!recipe.weights.empty()) json["weights"] = recipe.weights;
  return dump(json);
}

Recipe read_recipe(const std::string& precision) {
  if (precision.empty()) return {};
  if (const std::optional<Precision> named = precision_named(precision)) return with_default(*named);
  if (plain_word(text_in(precision)).starts_with('{')) return parse(precision);
  if (precision.find_first_of("./") == std::string::npos && file_stamp(precision).empty()) {
    throw invalid_argument("unknown precision \"{}\"; expected {} or a recipe's .json file", precision,
                           join(kPrecisions));
  }
  const MappedFile file(precision);
  try {
    Recipe recipe = parse(file.bytes());
    // The two files may have been moved together.
    const std::string beside =
        std::filesystem::path(precision).replace_filename(std::filesystem::path(recipe.weights).filename());
    if (!recipe.weights.empty() && !file_stamp(beside).empty()) recipe.weights = beside;
    return recipe;
  } catch (const Error& error) {
    throw within(precision, error);
  }
}

}  // namespace fractile
