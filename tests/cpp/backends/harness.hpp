#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "device/provider.hpp"

// The one test of every kernel. A case is a node in the text form (graph_text.hpp), with types for its inputs:
//
//   check_simd("fractile.FusedConv(f32[N,8,6,6], f32[16,8,3,3]{...}) {pads = [1,1,1,1]}", {.offers = {"conv.direct"}});
//   check_simd("Gather(f32[50,8]{...}, i64[2,7])", {.ranges = {{1, {-50, 49}}}, .exact = true});
//
// A bare type is fed at run time, `{...}` makes it a constant, and both get seeded random values. A whole graph will do
// too: its last node is the case, and any before it dequantise its operands. Operands are then counted through all
// nodes. Kernels share only large jobs between threads, so give each kernel one large case.
namespace fractile {

struct KernelCase {
  // Names of signatures that each instruction set must offer.
  std::vector<std::string> offers;
  Precision precision = Precision::kFloat32;
  size_t outputs = 1;
  // The extents of symbols in the run. Providers see the symbols. One that is not listed is 3.
  std::map<std::string, int64_t> extents;
  // By the node's input: the least and greatest random value. By default floats lie in [-1, 1], bytes take every
  // value, and wider integers have one digit.
  std::map<size_t, std::pair<double, double>> ranges;
  // By the node's input: its elements, repeated as often as needed.
  std::map<size_t, std::vector<double>> values;
  // The codes that the result's readers round it to.
  Encoding rounding;
  // For kernels that only move elements.
  bool exact = false;
  // The terms of each sum, if neither flops nor the ratio of input to output shows them, as in a normalisation.
  int64_t reduction_length = 0;
  // By the start of a signature's name: how much its method amplifies rounding errors, as Winograd's transforms do.
  std::map<std::string, double> amplification;
};

// Runs every signature that is offered, on each instruction set, with one thread and two: dense, through each kind of
// strided view that its ports accept, in place, and on a device with inputs that are not aligned. Outputs must match
// the reference evaluation, with zero padding. Inputs must stay unchanged, nothing outside a buffer may be touched, and
// a second run must give the same bits without allocating. Fails if nothing is offered.
void check_kernels(const Provider& provider, std::string_view node, const KernelCase& options = {});
void check_simd(std::string_view node, const KernelCase& options = {});
// For a provider that the instruction set does not concern.
void check_kernels_once(const Provider& provider, std::string_view node, const KernelCase& options = {});

// What the provider answers on the active instruction set: for tests of refusals and costs.
Offers offers_for(const Provider& provider, std::string_view node, const KernelCase& options = {});

}  // namespace fractile
