#pragma once

#include <string>

#include "frontends/onnx/proto.hpp"
#include "frontends/source.hpp"

// Which size of block a model of the domain com.microsoft.nchwc was saved with, for when its shapes fit both.
namespace fractile::onnx {

struct BlockSize {
  enum class Doubt { kNone, kNoHint, kHintAgainst };

  std::int64_t size = 0;  // 0 for a model that has no blocked operator.
  Doubt doubt = Doubt::kNone;
};

// The size that its filters clearly show, or else the one that ONNX Runtime would assume on this CPU.
BlockSize likely_block_size(const ModelProto& model, const Source& source);

// Fields to append to the model, with which it gives the same answer on any CPU and without its weights. There are none
// for a model that has no blocked operator.
std::string block_size_record(const ModelProto& model, const Source& source);

}  // namespace fractile::onnx
