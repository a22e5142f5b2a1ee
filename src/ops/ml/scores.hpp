#pragma once

#include "ops/composer.hpp"

// What the models of ai.onnx.ml share: rows of features before them, and transforms and labels after them.
namespace fractile {

// A matrix of `dtype`. A vector is one row.
Value* as_rows(const Composer& make, Value* x, DType dtype = DType::kFloat32);
// Throws unless a list has `count` entries.
void require_length(std::string_view attribute, size_t length, size_t count);
// A constant [columns, rows] from the values of a matrix [rows, columns].
Value* transposed_matrix(const Composer& make, const std::vector<float>& values, int64_t rows,
                         std::string_view attribute);

// In the order of ONNX's numbers for them.
enum class PostTransform { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

void visit_post_transform(AttributeVisitor& visit, PostTransform& transform);
// Of scores [N, count]. As in ONNX Runtime, which models are tested on, only PROBIT changes a single score.
Value* transformed(const Composer& make, Value* scores, int64_t count, PostTransform transform);
// The transformed scores of two classes from that of the second, s. The first has 1 - s if s is a probability, or else
// -s.
Value* two_classes(const Composer& make, Value* score, PostTransform transform, bool is_probability);

// A list that a model gives as strings or as integers.
struct Labels {
  std::vector<std::string> strings;
  std::vector<int64_t> integers;

  void visit(AttributeVisitor& visit, std::string_view strings_name, std::string_view integers_name);
  size_t size() const { return strings.size() + integers.size(); }
  Tensor tensor() const;
};

// For each row of scores [N, C], the label of the first highest. A single score picks the second of two labels if it is
// above `threshold`.
Value* top_label(const Composer& make, Value* scores, const Labels& labels, float threshold = 0);

}  // namespace fractile
