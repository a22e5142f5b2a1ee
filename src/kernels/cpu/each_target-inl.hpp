// Compiles a source file once for each instruction set. The file defines HWY_TARGET_INCLUDE as its own path, and then
// includes this header before any other *-inl.hpp. None of them has an include guard, so it includes each only once.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/isa.hpp"

// The code between these two is compiled for the current instruction set, in a namespace of its own.
#define FRACTILE_BEGIN_TARGET \
  HWY_BEFORE_NAMESPACE();     \
  namespace fractile::kernels::HWY_NAMESPACE {
#define FRACTILE_END_TARGET \
  }                         \
  HWY_AFTER_NAMESPACE();

// Gives a pointer to the version of such a function for the active instruction set. Use it under `#if HWY_ONCE`.
#define FRACTILE_DISPATCH(function)         \
  [] {                                      \
    HWY_EXPORT(function);                   \
    active_isa();                           \
    return &HWY_DYNAMIC_DISPATCH(function); \
  }()

// Each of these builds on the one before.
// clang-format off
#include "kernels/cpu/simd-inl.hpp"
#include "kernels/cpu/math-inl.hpp"
#include "kernels/cpu/loops-inl.hpp"
// clang-format on
