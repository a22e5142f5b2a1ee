#pragma once

namespace fractile::kernels {

// A reduction takes a term of each element, folds the terms into a total, and then finishes the total.
// A new step goes last in its list: a kernel takes only the steps up to the last one that it knows.
struct Reduction {
  enum class Fold { kSum, kMax, kMin, kProduct, kLogSumExp };
  enum class Term { kElement, kSquare, kMagnitude };
  enum class Finish { kNone, kMean, kRoot, kLog };
  Fold fold = Fold::kSum;
  Term term = Term::kElement;
  Finish finish = Finish::kNone;

  bool operator==(const Reduction&) const = default;
  bool has_vector_code() const {
    return fold <= Fold::kLogSumExp && fold != Fold::kProduct && term <= Term::kMagnitude && finish <= Finish::kLog;
  }
  bool keeps_zero() const { return fold <= Fold::kProduct && finish <= Finish::kRoot; }  // Zeros reduce to zero.

  static const Reduction kSum, kMean, kMax, kMin;
};

inline constexpr Reduction Reduction::kSum{};
inline constexpr Reduction Reduction::kMean{.finish = Finish::kMean};
inline constexpr Reduction Reduction::kMax{Fold::kMax};
inline constexpr Reduction Reduction::kMin{Fold::kMin};

}  // namespace fractile::kernels
