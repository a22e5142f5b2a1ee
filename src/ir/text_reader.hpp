#pragma once

#include <cctype>
#include <charconv>

#include "ir/text.hpp"

namespace fractile {

// Reads attributes and extents. Its errors give the line and what it expected.
class TextReader {
 public:
  explicit TextReader(std::string_view source) : rest_(source) {}

  void expect_end() {
    if (peek() != '\0') throw unexpected("the end");
  }

  Dim dim() {
    Dim sum = term();
    while (peek() == '-' || accept("+")) sum = sum + term();
    return sum;
  }

  Attributes attributes() {
    Attributes list;
    if (accept("{")) items("}", [&] { list.push_back(attribute()); });
    return list;
  }

 protected:
  char peek() {
    for (; !rest_.empty() && std::isspace(static_cast<unsigned char>(rest_[0])) != 0; rest_.remove_prefix(1)) {
      line_ += rest_[0] == '\n' ? 1 : 0;
    }
    return rest_.empty() ? '\0' : rest_[0];
  }

  bool next_is(std::string_view token) { return peek() != '\0' && rest_.starts_with(token); }

  bool accept(std::string_view token) {
    if (!next_is(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) throw unexpected(text("\"{}\"", token));
  }

  Error unexpected(std::string_view expected) const {
    return invalid_model("line {}: expected {}, but found \"{}\"", line_, expected, rest_.substr(0, rest_.find('\n')));
  }

  // A list that `closer` ends, with commas between its items.
  void items(std::string_view closer, FunctionRef<void()> item) {
    for (bool is_first = true; !accept(closer); is_first = false) {
      if (!is_first) expect(",");
      item();
    }
  }

  std::string_view peek_word() {
    peek();
    size_t length = 0;
    for (; length < rest_.size(); ++length) {
      const char c = rest_[length];
      if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '_' && c != '.' && c != '?') break;
    }
    return rest_.substr(0, length);
  }

  // Bare or in quotes.
  std::string word() {
    std::string spelling;
    if (!accept("\"")) {
      spelling = peek_word();
      if (spelling.empty()) throw unexpected("a name");
      rest_.remove_prefix(spelling.size());
      return spelling;
    }
    for (; !rest_.empty() && rest_[0] != '"'; rest_.remove_prefix(1)) {
      if (rest_[0] == '\\' && rest_.size() > 1) rest_.remove_prefix(1);
      spelling += rest_[0];
    }
    expect("\"");
    return spelling;
  }

  bool next_is_number() {
    return peek() == '-' || std::isdigit(static_cast<unsigned char>(peek())) != 0 || peek_word() == "inf" ||
           peek_word() == "nan";
  }

  bool next_is_float() {
    const size_t length = std::min(rest_.find_first_of(",)]} \n", peek() != '\0' ? 1 : 0), rest_.size());
    return next_is_number() && rest_.substr(0, length).find_first_of(".en") != std::string_view::npos;
  }

  bool next_is_tensor() { return !peek_word().empty() && rest_.substr(peek_word().size()).starts_with('['); }

  template <class T>
  T number() {
    peek();
    T value{};
    const std::from_chars_result result = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (result.ec != std::errc()) throw unexpected("a number");
    rest_.remove_prefix(result.ptr - rest_.data());
    return value;
  }

  template <class T>
  std::vector<T> numbers(std::string_view closer) {
    std::vector<T> values;
    items(closer, [&] { values.push_back(number<T>()); });
    return values;
  }

  // Without `omitted`, the elements are required.
  Tensor tensor(const FunctionRef<Tensor(DType, const Shape&)>* omitted = nullptr) {
    const DType dtype = parse_dtype(word());
    expect("[");
    const Shape shape = numbers<int64_t>("]");
    checked_bytes(shape, size_of(dtype));
    expect("{");
    if (omitted != nullptr && accept("...}")) return (*omitted)(dtype, shape);
    return is_float(dtype) ? elements<double>(dtype, shape) : elements<int64_t>(dtype, shape);
  }

 private:
  static constexpr int64_t kTypicalExtent = 16;

  template <class T>
  Tensor elements(DType dtype, const Shape& shape) {
    const std::vector<T> values = numbers<T>("}");
    if (std::ssize(values) != shape.product()) {
      throw invalid_model("line {}: shape {} needs {} elements, but has {}", line_, shape, shape.product(),
                          values.size());
    }
    return make_tensor(shape, values, dtype);
  }

  Dim term() {
    Dim product = factor();
    while (accept("*")) product = product * factor();
    return product;
  }

  Dim factor() {
    if (next_is_number()) return number<int64_t>();
    const std::string name = word();
    if (!accept("(")) return Dim::symbol(name, kTypicalExtent);
    Dim (*const combine)(const Dim&, const Dim&) = name == "floor" ? floor_div
                                                   : name == "min" ? min
                                                   : name == "max" ? max
                                                                   : broadcast;
    if (combine == broadcast && name != "broadcast") throw unexpected("a call of floor, min, max or broadcast");
    Dim result = dim();
    while (accept(",")) result = combine(result, dim());
    expect(")");
    return result;
  }

  Attribute attribute() {
    std::string name = word();
    expect("=");
    if (accept("[")) {
      if (next_is_float()) return {name, numbers<float>("]")};
      if (peek() != '"') return {name, numbers<int64_t>("]")};
      std::vector<std::string> strings;
      items("]", [&] { strings.push_back(word()); });
      return {name, strings};
    }
    if (next_is_float()) return {name, number<float>()};
    if (next_is_number()) return {name, number<int64_t>()};
    if (next_is_tensor()) return {name, tensor()};
    return {name, word()};
  }

  std::string_view rest_;
  size_t line_ = 1;
};

}  // namespace fractile
