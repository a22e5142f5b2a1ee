#pragma once

#include <cstdint>

// The constants of the CPU's cost formulas. Nothing is timed when a model is compiled, so it gets the same plan each
// time. Only a comment that says so claims a measurement, and the machines were not recorded. To check a constant,
// compare the predicted and measured times of `fractile bench --profile`.
namespace fractile::kernels {

inline constexpr std::int64_t kLineFloats = 16;  // The floats in a cache line.

// One core: the size of its cache as the system reports it, and rates that were calibrated for a typical server.
struct Machine {
  std::int64_t l2_bytes;

  static constexpr double kCycleNs = 0.28;
  static constexpr double kFmaNs = kCycleNs;  // One operation on 512 bits. See operation_ns().
  static constexpr double kMemoryNsPerByte =
      0.04;  // Weights, which a model's other layers have pushed out of the caches.
  static constexpr double kL3NsPerByte = 0.02;
  static constexpr double kL2NsPerByte = 0.01;
  static constexpr double kUsableL2Share = 0.75;
  static constexpr double kL3ToL2Size = 8;  // A core's share of L3, in multiples of its L2.
  static constexpr double kCallNs = 150;
  static constexpr double kForkNs = 1200;  // Sharing a loop between threads.

  // The time to read or write, once, a working set that a neighbouring layer also touches.
  double traffic_ns(double bytes) const { return bytes * ns_per_byte(bytes); }
  double ns_per_byte(double working_set_bytes) const {
    return working_set_bytes > kUsableL2Share * static_cast<double>(l2_bytes) ? kL3NsPerByte : kL2NsPerByte;
  }
};

namespace cost {

// Where two signatures tie, the one with a plain layout should win, since it leaves more views open.
constexpr double kTieBreakNs = 1;

// Matrix products and convolutions. "Operations" are vector operations for each vector of output.
constexpr double kProductTaskNs = 60;
constexpr double kProductEfficiency = 0.92;
constexpr double kOneVectorSlowdown = 1.3;  // A panel of one vector needs a load for each multiply-add.
constexpr double kResidentL2Share = 0.5;    // Weights that take less of L2 stay there from task to task.
constexpr double kUnhiddenL3Share = 0.5;    // Of the wait for rows that another core wrote.
constexpr double kGatheredElementCycles = 0.5;
constexpr double kPlainWindowCycles = 8;  // Copying one vector of a convolution's input from the plain layout.
constexpr double kWindowCycles = 3;       // The same from another layout.
constexpr double kPackingPasses = 3;      // Over a filter that is packed in each run.
// Paired products, as measured on Zen 3.
constexpr double kPairedTermOperations = 0.88;
constexpr int kPairedStoreOperations = 17;
constexpr int kPairedRowOperations = 120;  // Preparing a row of A takes this many,
constexpr int kPairedInputOperations = 8;  // and this many for each of its vectors.
constexpr int kLeastPairedDepth = 64;      // Below these two, the work on the ends of a sum always eats the gain.
constexpr int kLeastPairedColumns = 64;
constexpr int kStoreOperations = 6;
constexpr int kPartialStoreOperations = 8;
constexpr int kScatteredLaneOperations = 7;
constexpr double kBlockRestartOperations = 0.5;  // Each block of input channels restarts the inner loop.
constexpr double kDotVectorOperations = 1.5;
constexpr int kDotSumOperations = 20;
constexpr double kSlidingTapOperations = 1.15;  // A depthwise filter of a size that has its own code.
constexpr double kGeneralTapOperations = 4;
constexpr double kRollingTapOperations = 1.25;  // A square one, in conv/depthwise_band.cpp.
constexpr double kRollingStoreOperations = 2;
constexpr double kRollingRowOperations = 40;
constexpr double kStridedVectorOperations = 3;  // Its loads and stores with the channels last.
constexpr int kDepthwiseStoreOperations = 8;
constexpr int kClampOperations = 2;  // These three are activations.
constexpr int kPiecewiseOperations = 8;
constexpr int kExponentialOperations = 16;

// Winograd's transforms of one tile and one vector of channels, with their loads and stores.
struct TransformOperations {
  int input;
  int output;
};
constexpr TransformOperations kWinograd2{130, 160};
constexpr TransformOperations kWinograd4{400, 500};
constexpr TransformOperations kWinogradLine{50, 90};
constexpr int kDerivedFilterOperations = 9;  // For each vector of a transformed filter that a run makes.

// Attention and recurrent layers.
constexpr double kAttentionProductNs = 0.018;  // One multiply-add in one lane.
constexpr double kShortVectorSlowdown = 4;     // With vectors of fewer than kShortVectorLanes.
constexpr int kShortVectorLanes = 8;
constexpr int kLoneQueryLanes = 3;            // A query that is computed alone costs as much as this many lanes.
constexpr double kQuerySetupKeys = 16;        // Starting and finishing a query costs as much as this many keys.
constexpr double kScoreOperations = 20;       // The softmax of one score.
constexpr double kKeyPackingOperations = 12;  // For each element of a key or a value in bfloat16.
constexpr double kGateVectorNs = 5;

// Vector kernels. The times of normalisation, softmax, reduction, pooling and resizing were fitted to measurements.
constexpr double kNormRowNs = 12;
constexpr double kNormVectorNs = 2;
constexpr double kNormPlanarChannelNs = 40;
constexpr double kNormChannelNs = 10;
constexpr double kSoftmaxLineNs = 18;
constexpr double kSoftmaxVectorNs = 4;
constexpr double kSoftmaxGatheredElementNs = 1.5;
constexpr double kReduceFoldNs = 4;
constexpr double kReduceVectorNs = 0.5;
constexpr double kFindExtremeSlowdown = 2;  // Against a reduction.
constexpr double kPoolTapNs = 0.6;
constexpr double kPoolPlanarTapNs = 2 * kPoolTapNs;
constexpr double kPoolPlanarRowNs = 35;
constexpr double kPoolRowVectorNs = 1;
constexpr double kPoolOutputNs = 2;
constexpr double kPoolSeparableMargin = 0.8;  // Two passes are chosen if they take less than this share of one.
constexpr double kResizeLinearVectorNs = 1.3;
constexpr double kResizeNearestVectorNs = 0.7;
constexpr double kSamplePlacingNs = 40;
constexpr double kSampleTapNs = 1.5;   // Few taps are in the first-level cache.
constexpr int kTypicalRoiSamples = 2;  // Along one axis of a bin, if the model leaves that to the size of the region.
constexpr double kIntegerElementNs = 0.4;
constexpr double kRecodedElementBytes = 5;  // Quantising or dequantising moves a float and a code.
constexpr double kDynamicQuantizePasses = 2;
constexpr double kCarriedCodesPasses = 0.5;  // Copying codes beside their scale, against quantising them.

// Copies. The first three were measured with bench/trans_data.cpp, on tensors that fit the second-level cache.
constexpr double kCopyTileNs = 20;
constexpr double kCopyByteNs = 0.04;  // For each byte that is read or written.
constexpr double kCopyScalarRunNs = 0.6;
constexpr double kCopyIrregularRunNs = 300;
constexpr double kVectorCastNs = 0.1;  // For each element.
constexpr double kScalarCastNs = 3;
constexpr double kGatherRowNs = 2;
constexpr double kCutBlockPasses = 2;  // Copying parts of blocks of channels takes this many passes.
// The planner cannot always put an input inside a concatenation's output, because another may hold it already.
constexpr double kShareCopiedAnyway = 0.25;

}  // namespace cost

const Machine& machine();

// One vector operation of the active instruction set, such as a multiply-add.
double operation_ns();

// Whether the core adds two vectors in each cycle while it multiplies two others.
bool adds_beside_multiplying();

// The time of two activities that a core overlaps, though not perfectly.
double overlapped_ns(double first_ns, double second_ns);

// The time to read this many bytes and to write as many.
inline double copy_ns(double bytes) { return machine().traffic_ns(2 * bytes); }

// The time of a pass that reads or writes this many floats in order, and computes meanwhile.
double streaming_ns(double floats, double compute_ns);

}  // namespace fractile::kernels
