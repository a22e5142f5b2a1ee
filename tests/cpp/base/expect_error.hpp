#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "base/function_ref.hpp"
#include "fractile/error.hpp"

namespace fractile {

inline void expect_error(FunctionRef<void()> action, std::string_view words,
                         ErrorKind kind = ErrorKind::kInvalidArgument) {
  try {
    action();
    ADD_FAILURE() << "expected an error that says: " << words;
  } catch (const Error& error) {
    EXPECT_NE(std::string_view(error.what()).find(words), std::string_view::npos) << error.what();
    EXPECT_EQ(error.kind(), kind) << error.what();
  }
}

}  // namespace fractile
