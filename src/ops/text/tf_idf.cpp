#include <algorithm>

#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// Counts the n-grams of a pool in each row of integers.
struct TfIdfVectorizer : Named<"TfIdfVectorizer"> {
  enum class Mode { kTf, kIdf, kTfIdf };
  Mode mode = Mode::kTf;
  int64_t min_length = 1;
  int64_t max_length = 1;
  int64_t max_skip = 0;
  std::vector<int64_t> pool;     // All 1-grams, then all 2-grams, and so on.
  std::vector<int64_t> starts;   // Of each length, in the pool.
  std::vector<int64_t> columns;  // Of each n-gram, in the output.
  std::vector<float> weights;    // Of each column, as ONNX's reference and ONNX Runtime have it.

  struct Gram {
    std::span<const int64_t> items;
    int64_t column;
  };

  void attributes(AttributeVisitor& visit) override {
    visit("mode", mode, {"TF", "IDF", "TFIDF"});
    visit.required("min_gram_length", min_length);
    visit.required("max_gram_length", max_length);
    visit.required("max_skip_count", max_skip);
    visit("pool_int64s", pool);
    visit.required("ngram_counts", starts);
    visit.required("ngram_indexes", columns);
    visit("weights", weights);
  }

  // Throws if the attributes do not fit each other.
  void for_each_gram(FunctionRef<void(const Gram&)> visit) const {
    size_t count = 0;
    for (int64_t length = 1; length <= std::ssize(starts); ++length) {
      const int64_t first = starts[length - 1];
      const int64_t end = length < std::ssize(starts) ? starts[length] : std::ssize(pool);
      if (first < 0 || first > end || end > std::ssize(pool) || (end - first) % length != 0) {
        throw invalid_model("attribute \"ngram_counts\" does not cut the pool into whole {}-grams", length);
      }
      for (int64_t at = first; at < end; at += length, ++count) {
        if (count >= columns.size() || columns[count] < 0) throw invalid_model("n-gram {} has no index", count);
        visit({std::span(pool).subspan(at, length), columns[count]});
      }
    }
  }

  void infer(Inference& facts) const override {
    require_integer(facts, 0);
    if (min_length < 1 || max_length < min_length || max_skip < 0 || columns.empty()) {
      throw invalid_model("it has no n-grams to count: see its lengths, skip count and indexes");
    }
    for_each_gram([](const Gram&) {});
    const int64_t width = checked_add(std::ranges::max(columns), 1);
    if (!weights.empty() && std::ssize(weights) < width) {
      throw invalid_model("it has {} weights for {} columns", weights.size(), width);
    }
    facts.set_dtype(0, DType::kFloat32);
    if (facts.rank(0) > 2) throw invalid_model("the input must have at most 2 axes, but is {}", facts.fact(0));
    facts.set(0, DType::kFloat32, facts.rank(0) == 2 ? Dims{facts.shape(0)[0], width} : Dims{width});
  }

  void reference(Evaluation& tensors) const override {
    const auto y = tensors.write<float>(0);
    if (y.empty()) return;
    auto grams = tensors.scratch<Gram>(std::ssize(columns));
    size_t count = 0;
    for_each_gram([&](const Gram& gram) {
      if (std::ssize(gram.items) >= min_length && std::ssize(gram.items) <= max_length) grams[count++] = gram;
    });
    grams = grams.first(count);
    std::ranges::sort(grams, std::ranges::lexicographical_compare, &Gram::items);

    std::ranges::fill(y, 0);
    const auto x = tensors.read<int64_t>(0);
    const size_t width = tensors.output(0).shape.back();
    const size_t length = x.size() / (y.size() / width);
    for (size_t row = 0; row < y.size() / width; ++row)
      count_row(grams, x.subspan(row * length, length), &y[row * width]);
    for (size_t i = 0; mode != Mode::kTf && i < y.size(); ++i) {
      y[i] = (mode == Mode::kIdf ? std::min(y[i], 1.0F) : y[i]) * (weights.empty() ? 1 : weights[i % width]);
    }
  }

  // Each item narrows the sorted n-grams to those that go on with it. One that ends there comes first among them.
  void count_row(std::span<const Gram> grams, std::span<const int64_t> row, float* counts) const {
    for (size_t step = 1; step <= row.size() && step - 1 <= static_cast<size_t>(max_skip); ++step) {
      for (size_t start = 0; start < row.size(); ++start) {
        std::span<const Gram> open = grams;
        for (size_t depth = 0; !open.empty() && start + depth * step < row.size(); ++depth) {
          const int64_t item = row[start + depth * step];
          open = {std::ranges::partition_point(open, [&](const Gram& gram) { return gram.items[depth] < item; }),
                  std::ranges::partition_point(open, [&](const Gram& gram) { return gram.items[depth] <= item; })};
          for (; !open.empty() && open[0].items.size() == depth + 1; open = open.subspan(1)) {
            if (depth > 0 || step == 1) ++counts[open[0].column];
          }
        }
      }
    }
  }
};

}  // namespace

void register_tf_idf_ops(OpRegistry& registry) { registry.add<TfIdfVectorizer>(); }

}  // namespace fractile
