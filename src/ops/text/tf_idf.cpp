#include <algorithm>
#include <array>
#include <utility>

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/text/key_table.hpp"

namespace fractile {
namespace {

// Counts the n-grams of a pool in each row of strings or integers.
class TfIdfVectorizer : public Named<"TfIdfVectorizer"> {
 public:
  Traits traits() const override { return {.takes_strings = true}; }

  void attributes(AttributeVisitor& visit) override {
    visit("mode", mode_, {"TF", "IDF", "TFIDF"});
    visit.required("min_gram_length", min_length_);
    visit.required("max_gram_length", max_length_);
    visit.required("max_skip_count", max_skip_);
    visit("pool_int64s", integers_);
    visit("pool_strings", strings_);
    visit.required("ngram_counts", starts_);
    visit.required("ngram_indexes", columns_);
    visit("weights", weights_);
    if (visit.is_reading()) build_trie();
  }

  void infer(Inference& facts) const override {
    strings_.empty() ? require_integer(facts, 0) : require_dtype(facts, 0, DType::kString);
    facts.set_dtype(0, DType::kFloat32);
    if (facts.rank(0) > 2) throw invalid_model("the input must have at most 2 axes, but is {}", facts.fact(0));
    facts.set(0, DType::kFloat32, facts.rank(0) == 2 ? Dims{facts.shape(0)[0], width_} : Dims{width_});
  }

  void reference(Evaluation& tensors) const override {
    const auto y = tensors.write<float>(0);
    if (y.empty()) return;
    const auto strings = strings_.empty() ? std::span<StringRef>() : strings_in(tensors.input(0));
    const auto integers = strings_.empty() ? tensors.read<int64_t>(0) : std::span<const int64_t>();
    const int64_t rows = std::ssize(y) / width_;
    const auto items = tensors.scratch<int64_t>(tensors.input(0).size() / rows);
    for (int64_t row = 0; row < rows; ++row) {
      for (size_t i = 0, at = row * items.size(); i < items.size(); ++i, ++at)
        items[i] = items_.find(strings.empty() ? key_of_bytes(integers[at]) : strings[at]);
      const auto counts = y.subspan(row * width_, width_);
      std::ranges::fill(counts, 0.0F);
      count_row(items, counts);
    }
  }

 private:
  enum class Mode { kTf, kIdf, kTfIdf };
  static constexpr int64_t kAbsent = KeyTable::kAbsent;

  // A sequence of items that some n-gram starts with. That of one item stands for the item.
  struct Prefix {
    int64_t last_gram = kAbsent;  // Of those that end here.
    bool goes_on = false;
  };

  int64_t prefix_in(KeyTable& table, std::string_view key) {
    int64_t& prefix = table[key];
    if (prefix == kAbsent) {
      prefix = std::ssize(prefixes_);
      prefixes_.emplace_back();
    }
    return prefix;
  }

  void add_gram(int64_t first, int64_t length, int64_t gram) {
    const auto item_at = [&](int64_t at) {
      return prefix_in(items_, strings_.empty() ? key_of_bytes(integers_[at]) : strings_[at]);
    };
    int64_t prefix = item_at(first);
    for (int64_t at = first + 1; at < first + length; ++at) {
      prefixes_[prefix].goes_on = true;
      prefix = prefix_in(longer_, key_of_bytes(std::array{prefix, item_at(at)}));
    }
    earlier_grams_[gram] = std::exchange(prefixes_[prefix].last_gram, gram);
  }

  // Throws if the attributes do not fit each other.
  void build_trie() {
    if (min_length_ < 1 || max_length_ < min_length_ || max_skip_ < 0 || columns_.empty())
      throw invalid_model("it has no n-grams to count: see its lengths, skip count and indexes");
    width_ = checked_add(std::ranges::max(columns_), 1);
    if (!weights_.empty() && weights_.size() < columns_.size())
      throw invalid_model("it has {} weights for {} n-grams", weights_.size(), columns_.size());
    earlier_grams_.resize(columns_.size());
    const int64_t pool_size = strings_.empty() ? std::ssize(integers_) : std::ssize(strings_);
    int64_t gram = 0;
    for (int64_t length = 1; length <= std::ssize(starts_); ++length) {
      const int64_t first = starts_[length - 1];
      const int64_t end = length < std::ssize(starts_) ? starts_[length] : pool_size;
      if (first < 0 || first > end || end > pool_size || (end - first) % length != 0)
        throw invalid_model("attribute \"ngram_counts\" does not cut the pool into whole {}-grams", length);
      for (int64_t at = first; at < end; at += length, ++gram) {
        if (gram >= std::ssize(columns_) || columns_[gram] < 0) throw invalid_model("n-gram {} has no index", gram);
        if (length >= min_length_ && length <= max_length_) add_gram(at, length, gram);
      }
    }
  }

  void count_row(std::span<const int64_t> items, std::span<float> counts) const {
    for (size_t step = 1; step <= items.size() && step - 1 <= static_cast<size_t>(max_skip_); ++step) {
      for (size_t start = 0; start < items.size(); ++start) {
        int64_t prefix = items[start];
        for (size_t at = start; prefix != kAbsent;) {
          const bool is_new = at > start || step == 1;  // A single item is counted once, whatever is skipped.
          for (int64_t gram = prefixes_[prefix].last_gram; is_new && gram != kAbsent; gram = earlier_grams_[gram]) {
            const float weight = mode_ == Mode::kTf || weights_.empty() ? 1 : weights_[gram];
            float& count = counts[columns_[gram]];
            count = mode_ == Mode::kIdf ? weight : count + weight;
          }
          at += step;
          if (!prefixes_[prefix].goes_on || at >= items.size()) break;
          prefix = longer_.find(key_of_bytes(std::array{prefix, items[at]}));
        }
      }
    }
  }

  Mode mode_ = Mode::kTf;
  int64_t min_length_ = 1;
  int64_t max_length_ = 1;
  int64_t max_skip_ = 0;
  // The pool, in one of these: all 1-grams, then all 2-grams, and so on.
  std::vector<int64_t> integers_;
  std::vector<std::string> strings_;
  std::vector<int64_t> starts_;   // Of each length, in the pool.
  std::vector<int64_t> columns_;  // Of each n-gram, in the output.
  std::vector<float> weights_;    // Of each n-gram.

  int64_t width_ = 0;
  std::vector<Prefix> prefixes_;
  KeyTable items_;                      // The prefix of each item.
  KeyTable longer_;                     // The prefix that a prefix and one more item make.
  std::vector<int64_t> earlier_grams_;  // Of each n-gram, another with the same items.
};

}  // namespace

void register_tf_idf_ops(OpRegistry& registry) { registry.add<TfIdfVectorizer>(); }

}  // namespace fractile
