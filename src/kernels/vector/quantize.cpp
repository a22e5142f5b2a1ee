#include "kernels/vector/quantize.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "kernels/integer/arithmetic.hpp"

#define HWY_TARGET_INCLUDE "kernels/vector/quantize.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/cpu/words-inl.hpp"
#include "kernels/integer/rounding-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

template <class Divide>
HWY_INLINE void quantize_with(const float* from, int64_t size, const Coding& coding, std::uint8_t* to,
                              const Divide& divide) {
  const Rounder round{CodeRange(coding)};
  const auto encode = [&](const float* values)
                          HWY_ATTR { return round([&](int v) HWY_ATTR { return divide(load(values + v * kLanes)); }); };
  int64_t i = 0;
  for (; i + kByteLanes <= size; i += kByteLanes) hn::StoreU(encode(from + i), kBytes, to + i);
  if (i == size) return;
  float values[kByteLanes] = {};
  std::uint8_t codes[kByteLanes];
  std::memcpy(values, from + i, (size - i) * sizeof(float));
  hn::StoreU(encode(values), kBytes, codes);
  std::memcpy(to + i, codes, size - i);
}

HWY_FLATTEN void quantize(const float* from, int64_t size, const Coding& coding, std::uint8_t* to) {
  if (is_moderate(coding.scale)) return quantize_with(from, size, coding, to, Divisor(coding.scale));
  quantize_with(from, size, coding, to, [scale = coding.scale](Floats x) HWY_ATTR { return x / splat(scale); });
}

void dequantize(const std::uint8_t* from, int64_t size, const Coding& coding, float* to) {
  const Decoder decode(coding);
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) store(decode(from + i), to + i);
  if (i == size) return;
  std::uint8_t rest[kLanes] = {};
  std::memcpy(rest, from + i, size - i);
  store_first(decode(rest), to + i, size - i);
}

Interval widen(Interval interval, const float* values, int64_t size) {
  Floats lows[2] = {splat(interval.low), splat(interval.low)};
  Floats highs[2] = {splat(interval.high), splat(interval.high)};
  int64_t i = 0;
  for (; i + 2 * kLanes <= size; i += 2 * kLanes) {
    FRACTILE_UNROLL for (int chain = 0; chain < 2; ++chain) {
      const Floats x = load(values + i + chain * kLanes);
      lows[chain] = at_most(lows[chain], x);
      highs[chain] = at_least(highs[chain], x);
    }
  }
  interval = {hn::GetLane(hn::MinOfLanes(kFloats, hn::Min(lows[0], lows[1]))),
              hn::GetLane(hn::MaxOfLanes(kFloats, hn::Max(highs[0], highs[1])))};
  for (; i < size; ++i) interval = {std::min(interval.low, values[i]), std::max(interval.high, values[i])};
  return interval;
}

}  // namespace

const QuantizeRoutines& target_quantize_routines() {
  static constexpr QuantizeRoutines kRoutines{quantize, dequantize, widen};
  return kRoutines;
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

constexpr int64_t kGrain = 1024;

const QuantizeRoutines& quantize_routines() { return FRACTILE_DISPATCH(target_quantize_routines)(); }

void recode(const QuantizeRoutines& routines, bool quantizes, const void* from, void* to, int64_t size, int64_t run,
            FunctionRef<Coding(int64_t)> coding_of_run, Threads threads) {
  threads.run_ranges(size, kGrain, [&](int64_t begin, int64_t end, int) {
    for (int64_t count = 0; begin < end; begin += count) {
      count = std::min(end - begin, run - begin % run);
      const Coding coding = coding_of_run(begin / run);
      if (quantizes) {
        routines.quantize(static_cast<const float*>(from) + begin, count, coding,
                          static_cast<std::uint8_t*>(to) + begin);
      } else {
        routines.dequantize(static_cast<const std::uint8_t*>(from) + begin, count, coding,
                            static_cast<float*>(to) + begin);
      }
    }
  });
}

Coding quantize_to_fit(const QuantizeRoutines& routines, const float* from, int64_t size, std::uint8_t* to,
                       Threads threads) {
  std::array<Interval, Threads::kMax> parts;
  threads.run_ranges(size, kGrain, [&](int64_t begin, int64_t end, int worker) {
    parts[worker] = routines.widen(parts[worker], from + begin, end - begin);
  });
  Interval all;
  for (int i = 0; i < threads.count(); ++i) all = {std::min(all.low, parts[i].low), std::max(all.high, parts[i].high)};

  const float scale = all.low == all.high ? 1 : (all.high - all.low) / 255;
  const float minus_low = -all.low;
  std::uint8_t zero_point = 0;
  routines.quantize(&minus_low, 1, {scale}, &zero_point);
  const Coding coding{scale, zero_point};
  threads.run_ranges(size, kGrain, [&](int64_t begin, int64_t end, int) {
    routines.quantize(from + begin, end - begin, coding, to + begin);
  });
  return coding;
}

}  // namespace fractile::kernels
#endif
