#pragma once

#include <re2/re2.h>

#include <memory>
#include <string>

#include "base/error.hpp"
#include "base/spelling.hpp"

namespace fractile {

// Of an attribute, which is to blame if it does not compile.
inline std::unique_ptr<const RE2> compile_regex(const std::string& pattern, bool finds_longest = false) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_longest_match(finds_longest);
  auto regex = std::make_unique<const RE2>(pattern, options);
  if (!regex->ok())
    throw invalid_model("the regular expression \"{}\" is not valid: {}", as_text(pattern), as_text(regex->error()));
  return regex;
}

}  // namespace fractile
