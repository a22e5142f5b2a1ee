#include "base/layout.hpp"

#include <gtest/gtest.h>

#include "base/expect_error.hpp"

namespace fractile {
namespace {

using enum DType;

std::string stored(std::string_view name, DType dtype, const Shape& host, const LayoutOptions& options = {}) {
  return to_string(Layout::named(name, dtype, options).physical_shape(host));
}

// From the unit tests and manuals of MindSpore, GraphEngine and CANN's metadef.
TEST(Layout, GivesThePublishedDeviceShapes) {
  EXPECT_EQ(stored("NC1HWC0", kFloat16, {32, 256, 13, 13}), "[32,16,13,13,16]");
  EXPECT_EQ(stored("NC1HWC0", kUInt8, {1, 3, 4, 4}), "[1,1,4,4,32]");
  EXPECT_EQ(stored("NC1HWC0_C04", kInt8, {8, 512, 5, 5}), "[8,128,5,5,4]");
  EXPECT_EQ(stored("NDC1HWC0", kInt8, {8, 512, 9, 5, 5}), "[8,9,16,5,5,32]");
  EXPECT_EQ(stored("FRACTAL_Z", kFloat32, {37, 45, 2, 2}), "[12,3,16,16]");
  EXPECT_EQ(stored("FracZ", kInt8, {30, 40, 3, 3}), "[18,2,16,32]");
  EXPECT_EQ(stored("FRACTAL_Z", kFloat16, {48, 512, 5, 5}, {.groups = 16}), "[12800,3,16,16]");
  EXPECT_EQ(stored("FRACTAL_Z_C04", kFloat16, {48, 3, 5, 5}), "[7,3,16,16]");
  EXPECT_EQ(stored("FRACTAL_Z_C04", kInt8, {48, 3, 5, 5}), "[4,3,16,32]");
  EXPECT_EQ(stored("FRACTAL_Z_3D", kFloat16, {48, 512, 3, 5, 5}), "[2400,3,16,16]");
  EXPECT_EQ(stored("FRACTAL_NZ", kFloat16, {2, 2, 17, 4}), "[2,2,1,2,16,16]");
  EXPECT_EQ(stored("FRACTAL_NZ", kInt8, {1, 18, 34}), "[1,2,2,16,32]");
  EXPECT_EQ(stored("C1HWNCoC0", kFloat16, {1, 18, 4, 4}), "[2,4,4,1,16,16]");
  EXPECT_EQ(stored("FRACTAL_ZN_RNN", kFloat16, {43, 120}, {.input_size = 13, .hidden_size = 30}), "[3,8,16,16]");
  EXPECT_EQ(stored("ND_RNN_BIAS", kFloat16, {120}, {.hidden_size = 30}), "[128]");
}

TEST(Layout, TakesC0FromTheDTypeUnlessOverridden) {
  EXPECT_EQ(Layout::named("NC1HWC0", kFloat64).c0(), 16);
  EXPECT_EQ(Layout::named("NC1HWC0", kBool).c0(), 32);
  EXPECT_EQ(Layout::named("NC1HWC0", kInt4).c0(), 64);
  EXPECT_EQ(Layout::named("NC1HWC0", kFloat32, {.c0 = 8}).c0(), 8);
}

TEST(Layout, ExpandsALowerRank) {
  EXPECT_EQ(stored("NHWC", kFloat32, {}), "[1,1,1,1]");
  EXPECT_EQ(stored("NHWC", kFloat32, {2, 3}), "[1,3,1,2]");
  EXPECT_EQ(stored("NHWC", kFloat32, {2, 3}, {.reshape_type = "NC"}), "[2,1,1,3]");
  EXPECT_EQ(stored("NHWC", kFloat32, {2, 3, 4}, {.reshape_type = "NC"}), "[1,3,4,2]");
  EXPECT_EQ(stored("NDC1HWC0", kFloat32, {20, 3}), "[1,3,2,1,1,16]");
  EXPECT_EQ(stored("FRACTAL_NZ", kFloat32, {32}), "[2,1,16,16]");
  EXPECT_EQ(stored("FRACTAL_NZ", kFloat32, {}), "[1,1,16,16]");
}

TEST(Layout, BlocksAndMovesChannelsAtAnyRank) {
  EXPECT_EQ(Layout::blocked(8).physical_shape({2, 9, 5}), Shape({2, 2, 5, 8}));
  EXPECT_EQ(Layout::blocked(8).physical_shape({2, 9, 3, 4, 5}), Shape({2, 2, 3, 4, 5, 8}));
  EXPECT_EQ(Layout::channels_last().physical_shape({2, 9, 3, 4, 5}), Shape({2, 3, 4, 5, 9}));
  EXPECT_EQ(Layout::blocked(8).physical_shape({0, 9, 5}), Shape({0, 2, 5, 8}));
}

TEST(Layout, PrintsAndCompares) {
  EXPECT_EQ(to_string(Layout::blocked(16)), "nChw16c");
  EXPECT_EQ(to_string(Layout::channels_last()), "NHWC");
  EXPECT_EQ(to_string(Layout::named("FracZ", kInt8, {.groups = 2, .reshape_type = "NC"})),
            "FRACTAL_Z(c0=32,groups=2,reshape_type=NC)");
  EXPECT_EQ(Layout::named("NCHW", kInt8), Layout());
  EXPECT_EQ(Layout::named("FRACTAL_NZ", kFloat16), Layout::named("FRACTAL_NZ", kFloat32));
  EXPECT_NE(Layout::blocked(8), Layout::blocked(16));
}

TEST(Layout, KnowsWhenTwoLayoutsHaveTheSameBytes) {
  const Layout blocked = Layout::blocked(16);
  EXPECT_TRUE(same_bytes({2, 32, 1, 1}, Layout(), blocked));
  EXPECT_TRUE(same_bytes({2, 16, 3, 3}, Layout::channels_last(), blocked));
  EXPECT_TRUE(same_bytes({2, 1, 3, 3}, Layout::channels_last(), Layout()));
  EXPECT_TRUE(same_bytes({2, 20, 3, 3}, Layout::named("NC1HWC0", kFloat16), blocked));
  EXPECT_TRUE(same_bytes({64}, Layout::named("ND_RNN_BIAS", kFloat16, {.hidden_size = 16}), Layout()));
  EXPECT_FALSE(same_bytes({1, 20, 1, 1}, Layout(), blocked));
  EXPECT_FALSE(same_bytes({2, 32, 1, 2}, Layout(), blocked));
  EXPECT_FALSE(same_bytes({2, 32, 3, 3}, Layout::channels_last(), blocked));
}

TEST(Layout, RefusesWhatDoesNotFit) {
  const LayoutOptions rnn{.input_size = 3, .hidden_size = 5};
  expect_error([] { stored("NZ", kFloat16, {2}); }, "unknown format \"NZ\"");
  expect_error([] { stored("NC1HWC0", kFloat16, {1, 2, 3, 4, 5}); }, "at most 4 axes");
  expect_error([] { Layout::blocked(8).physical_shape({4}); }, "at least 2 axes");
  expect_error([] { stored("FRACTAL_Z", kFloat16, {5, 1, 1, 1}, {.groups = 2}); }, "2 groups do not divide");
  expect_error([] { stored("FRACTAL_Z", kFloat16, {4, 1, 1, 1}, {.groups = 0}); }, "groups is 0");
  expect_error([] { stored("FRACTAL_NZ", kFloat16, {4, 4}, {.groups = 2}); }, "takes no groups");
  expect_error([] { stored("FRACTAL_Z_C04", kFloat16, {1, 5, 1, 1}); }, "at most 4 channels");
  expect_error([] { stored("NC1HWC0", kFloat16, {2, 2}, {.reshape_type = "CN"}); }, "in that order");
  expect_error([] { stored("ND_RNN_BIAS", kFloat16, {8}); }, "hidden_size is 0");
  expect_error([&] { stored("FRACTAL_ZN_RNN", kFloat16, {8, 7}, rnn); }, "whole gates");
  expect_error([&] { stored("FRACTAL_ZN_RNN", kFloat16, {7, 10}, rnn); }, "3, 5 or 8 rows");
  expect_error([&] { stored("FRACTAL_ZN_RNN", kInt8, {8, 10}, rnn); }, "only for C0 = 16", ErrorKind::kUnsupported);
  expect_error([] { stored("FRACTAL_ZN_LSTM", kFloat16, {48, 80}); }, "not published", ErrorKind::kUnsupported);
}

}  // namespace
}  // namespace fractile
