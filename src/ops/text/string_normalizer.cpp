#include <utf8proc.h>

#include <algorithm>

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/text/key_table.hpp"

namespace fractile {
namespace {

// Changes the case of one character at a time, as the C library does in the locale, which need not be installed.
class Casing {
 public:
  explicit Casing(std::string_view locale)
      : is_ascii_(locale == "C" || locale == "POSIX"),
        is_turkic_(locale.starts_with("tr") || locale.starts_with("az")) {}

  // The result lies in `buffer`.
  std::string_view changed(std::string_view string, bool to_upper, std::span<char> buffer) const {
    const char first_letter = to_upper ? 'a' : 'A';
    const auto changed_byte = [=](char c) {
      return static_cast<unsigned char>(c - first_letter) < 26 ? static_cast<char>(c ^ 0x20) : c;
    };
    unsigned char all_bits = 0;
    for (const char byte : string) all_bits |= static_cast<unsigned char>(byte);
    if (is_ascii_ || (all_bits < 0x80 && !is_turkic_)) {
      std::ranges::transform(string, buffer.begin(), changed_byte);
      return {buffer.data(), string.size()};
    }
    size_t length = 0;
    for (std::string_view rest = string; !rest.empty();) {
      utf8proc_int32_t character = 0;
      const utf8proc_ssize_t bytes =
          utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(rest.data()), std::ssize(rest), &character);
      if (bytes < 0) require_utf8(string);
      length += utf8proc_encode_char(to_upper ? upper(character) : lower(character),
                                     reinterpret_cast<utf8proc_uint8_t*>(&buffer[length]));
      rest.remove_prefix(bytes);
    }
    return {buffer.data(), length};
  }

  // No character more than doubles its bytes.
  static int64_t buffer_bytes(size_t length) { return 2 * static_cast<int64_t>(length); }

 private:
  utf8proc_int32_t lower(utf8proc_int32_t c) const { return is_turkic_ && c == U'I' ? U'\u0131' : utf8proc_tolower(c); }
  utf8proc_int32_t upper(utf8proc_int32_t c) const {
    if (c == U'\u00DF') return c;  // Unicode gives the sharp s no single capital, but utf8proc does.
    return is_turkic_ && c == U'i' ? U'\u0130' : utf8proc_toupper(c);
  }

  bool is_ascii_;
  bool is_turkic_;
};

// Drops the strings that are stop words, and changes the case of the others.
struct StringNormalizer : Named<"StringNormalizer"> {
  enum class Action { kNone, kLower, kUpper };
  Action action = Action::kNone;
  bool is_case_sensitive = false;
  std::string locale;
  std::vector<std::string> stopwords;
  KeyTable stops;  // In lower case, unless case matters.

  Traits traits() const override {
    return {.kind = stopwords.empty() ? Traits::Kind::kPlain : Traits::Kind::kDynamic, .takes_strings = true};
  }
  void attributes(AttributeVisitor& visit) override {
    visit("case_change_action", action, {"NONE", "LOWER", "UPPER"});
    visit("is_case_sensitive", is_case_sensitive);
    visit("locale", locale);
    visit("stopwords", stopwords);
    if (!visit.is_reading()) return;
    const Tensor words = string_constant({std::ssize(stopwords)}, stopwords);
    for (const std::string_view word : words.strings()) {
      std::vector<char> buffer(Casing::buffer_bytes(word.size()));
      stops[is_case_sensitive ? word : Casing(locale).changed(word, false, buffer)] = 0;
    }
  }

  void infer(Inference& facts) const override {
    if (!facts.fact(0).is_tensor()) throw invalid_model("the input must be a tensor, but is {}", facts.fact(0));
    require_dtype(facts, 0, DType::kString);
    Dims shape = facts.shape(0);
    if (!stopwords.empty()) {
      if (shape.size() != 1 && (shape.size() != 2 || differ(shape[0], 1)))
        throw invalid_model("the input must have the shape [C] or [1,C], but is {}", facts.fact(0));
      shape.back() = Dim::unknown();
    }
    facts.set(0, DType::kString, std::move(shape));
  }

  void reference(Evaluation& tensors) const override {
    const Casing casing(locale);
    const std::span<const StringRef> x = strings_in(tensors.input(0));
    size_t longest = 0;
    for (const std::string_view string : x) longest = std::max(longest, string.size());
    const auto buffer = tensors.scratch<char>(Casing::buffer_bytes(longest));
    const auto kept = stopwords.empty() ? strings_in(tensors.output(0)) : tensors.scratch<StringRef>(std::ssize(x));
    int64_t count = 0;
    for (const StringRef string : x) {
      if (!stopwords.empty() && stops.find(is_case_sensitive ? string : casing.changed(string, false, buffer)) >= 0)
        continue;
      kept[count++] = action == Action::kNone
                          ? string
                          : tensors.new_string(casing.changed(string, action == Action::kUpper, buffer));
    }
    if (stopwords.empty()) return;
    Shape shape = tensors.input(0).shape;
    shape.back() = std::max<int64_t>(count, 1);  // Where nothing is left, ONNX gives one empty string.
    std::copy_n(kept.begin(), count, strings_in(tensors.allocate(0, DType::kString, shape)).begin());
  }
};

}  // namespace

void register_string_normalizer_ops(OpRegistry& registry) { registry.add<StringNormalizer>(); }

}  // namespace fractile
