#pragma once

#include "api/loading/loaded_model.hpp"
#include "generate/language_model.hpp"

namespace fractile {

struct [[gnu::visibility("hidden")]] Generator::State : LoadedModel {
  State(ModelFolder folder, SessionOptions given, std::int64_t max_length);

  // Throws if it is one of the folder's files that a plan carries.
  void refuse_to_replace_settings(const std::string& path) const;

  std::shared_ptr<LanguageModel> language;
};

}  // namespace fractile
