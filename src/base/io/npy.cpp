#include "base/io/npy.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/io/stored_columns.hpp"
#include "base/platform/file.hpp"
#include "base/spelling.hpp"
#include "base/strings.hpp"

namespace fractile {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kVersionBytes = 2;
constexpr int64_t kHeaderAlignment = 64;

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr std::array<TypeCode, 12> kTypeCodes = {{
    {"f2", DType::kFloat16},
    {"f4", DType::kFloat32},
    {"f8", DType::kFloat64},
    {"i1", DType::kInt8},
    {"i2", DType::kInt16},
    {"i4", DType::kInt32},
    {"i8", DType::kInt64},
    {"u1", DType::kUInt8},
    {"u2", DType::kUInt16},
    {"u4", DType::kUInt32},
    {"u8", DType::kUInt64},
    {"b1", DType::kBool},
}};

struct Header {
  DType dtype = DType::kUndefined;
  bool is_big_endian = false;
  // Each string is padded with zeros to `string_length` characters of 4 bytes (NumPy's str) or 1 (its bytes).
  int64_t string_length = 0;
  int64_t character_bytes = 0;
  std::optional<bool> is_fortran_order;
  std::optional<Shape> shape;
};

// Reads a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view literal) : rest_(literal) {}

  Header parse() {
    list("{", "}", [&] { entry(); });
    if (header_.dtype == DType::kUndefined || !header_.is_fortran_order || !header_.shape) {
      throw damaged("descr, fortran_order and shape");
    }
    return header_;
  }

 private:
  static Error damaged(std::string_view expected) {
    return invalid_argument("the .npy header is damaged: expected {}", expected);
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) throw damaged(text("\"{}\"", token));
  }

  template <class ReadItem>
  void list(std::string_view open, std::string_view close, ReadItem read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view quoted() {
    const size_t length = accept("'") ? rest_.find('\'') : accept("\"") ? rest_.find('"') : std::string_view::npos;
    const std::string_view word = rest_.substr(0, length);
    const bool is_printable = std::all_of(word.begin(), word.end(), [](char c) { return c >= ' ' && c <= '~'; });
    if (length == std::string_view::npos || !is_printable) throw damaged("a quoted word");
    rest_.remove_prefix(length + 1);
    return word;
  }

  int64_t extent() {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) throw damaged("an extent");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 wrote this after a long integer.
    return value;
  }

  void element_type() {
    if (accept("[")) throw unsupported("the array holds records: expected numbers, booleans or strings");
    const std::string_view descr = quoted();
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    header_.is_big_endian = descr.starts_with('>');
    if (code.starts_with('U') || code.starts_with('S')) {
      header_.dtype = DType::kString;
      header_.character_bytes = code[0] == 'U' ? 4 : 1;
      header_.string_length = HeaderParser(code.substr(1)).extent();
      if (header_.string_length == 0) throw damaged("a length of strings");
      return;
    }
    if (code.starts_with('O'))
      throw unsupported(
          "the array's type is \"|O\", which holds pickled objects: save strings with astype(str), and arrays of "
          "different shapes in separate files");
    for (const TypeCode& row : kTypeCodes) {
      if (row.code != code) continue;
      header_.dtype = row.dtype;
      return;
    }
    throw unsupported("the array's type is \"{:.20}\": expected real numbers, booleans or strings{}", descr,
                      code.starts_with('V') ? " (.npy cannot name bfloat16 or float8: save those as float32)" : "");
  }

  void entry() {
    const std::string_view key = quoted();
    expect(":");
    if (key == "descr") {
      element_type();
    } else if (key == "fortran_order") {
      header_.is_fortran_order = accept("True");
      if (!*header_.is_fortran_order) expect("False");
    } else if (key == "shape") {
      header_.shape = Shape();
      list("(", ")", [&] { header_.shape->push_back(extent()); });
    } else {
      throw damaged("descr, fortran_order or shape");
    }
  }

  std::string_view rest_;
  Header header_;
};

Error truncated(size_t expected, std::string_view what, size_t got) {
  return invalid_argument("the .npy file is truncated: expected {} bytes of {}, got {}", expected, what, got);
}

std::string_view take(std::string_view& bytes, size_t count, std::string_view what) {
  if (bytes.size() < count) throw truncated(count, what, bytes.size());
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

Header take_header(std::string_view& bytes) {
  refuse_lfs_pointer(bytes);
  if (bytes.starts_with("PK")) throw invalid_argument("not a .npy file: it is an archive, such as a .npz file");
  if (!bytes.starts_with(kMagic)) throw invalid_argument("not a .npy file: it does not start with NumPy's signature");
  const int version = static_cast<unsigned char>(take(bytes, kMagic.size() + kVersionBytes, "header")[kMagic.size()]);
  if (version < 1 || version > 3) throw unsupported("the .npy file has version {}: expected 1 to 3", version);
  const std::string_view length_field = take(bytes, version == 1 ? 2 : 4, "header");
  std::uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  return HeaderParser(take(bytes, length, "header")).parse();
}

void copy_from_fortran_order(const char* source, const TensorView& tensor) {
  Shape shape = tensor.shape;
  std::reverse(shape.begin(), shape.end());
  Shape strides = dense_strides(shape);
  std::reverse(strides.begin(), strides.end());
  const size_t element_bytes = size_of(tensor.dtype);
  Shape index = Shape::filled(tensor.rank(), 0);
  std::byte* destination = tensor.bytes();
  do {
    std::memcpy(destination, source + offset_of(index, strides) * element_bytes, element_bytes);
    destination += element_bytes;
  } while (next_index(index, tensor.shape));
}

void swap_bytes(const TensorView& tensor) {
  const size_t element_bytes = size_of(tensor.dtype);
  std::byte* const end = tensor.bytes() + tensor.size_bytes();
  for (std::byte* element = tensor.bytes(); element != end; element += element_bytes) {
    std::reverse(element, element + element_bytes);
  }
}

std::string utf8_of(std::string_view utf32, bool is_big_endian) {
  std::string encoded;
  for (size_t at = 0; at < utf32.size(); at += sizeof(std::uint32_t)) {
    std::uint32_t code = 0;
    std::memcpy(&code, utf32.data() + at, sizeof(code));
    const auto character = static_cast<utf8proc_int32_t>(is_big_endian ? __builtin_bswap32(code) : code);
    if (!utf8proc_codepoint_valid(character))
      throw invalid_argument("a string holds {:#x}, which is no character", code);
    std::array<utf8proc_uint8_t, 4> bytes{};
    encoded.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(character, bytes.data()));
  }
  return encoded;
}

Tensor parse_strings(const Header& header, std::string_view bytes) {
  const size_t item_bytes = checked_bytes({header.string_length}, header.character_bytes);
  std::string_view items = take(bytes, checked_bytes(*header.shape, item_bytes), "strings");
  StringPool pool;
  std::vector<StringRef> stored;
  for (; !items.empty(); items.remove_prefix(item_bytes)) {
    const std::string_view item = items.substr(0, item_bytes);
    const size_t length = round_up(static_cast<int64_t>(item.find_last_not_of('\0') + 1), header.character_bytes);
    stored.push_back(header.character_bytes == 1 ? pool.add(item.substr(0, length))
                                                 : pool.add(utf8_of(item.substr(0, length), header.is_big_endian)));
  }
  std::vector<StringRef> ordered = stored;
  if (*header.is_fortran_order && !stored.empty())
    copy_from_fortran_order(reinterpret_cast<const char*>(stored.data()),
                            {DType::kString, *header.shape, ordered.data()});
  try {
    return Tensor::of_strings(*header.shape, std::vector<std::string_view>(ordered.begin(), ordered.end()));
  } catch (const Error& error) {
    // Bytes that are no text are like any other type that Fractile lacks: they matter only if the model needs them.
    throw error.kind() == ErrorKind::kInvalidArgument ? Error(ErrorKind::kUnsupported, error.what()) : error;
  }
}

const TypeCode& stored_type(DType dtype) {
  for (const TypeCode& row : kTypeCodes) {
    if (row.dtype == dtype) return row;
  }
  return stored_type(is_float(dtype) ? DType::kFloat32 : is_signed_integer(dtype) ? DType::kInt8 : DType::kUInt8);
}

// Version 1, which has room for any shape.
std::string header_bytes(std::string_view descr, const Shape& shape) {
  std::string literal = text("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", descr, join(shape),
                             shape.size() == 1 ? "," : "");
  const int64_t prefix_bytes = kMagic.size() + kVersionBytes + 2;
  const int64_t length = round_up(prefix_bytes + std::ssize(literal) + 1, kHeaderAlignment) - prefix_bytes;
  literal.resize(length - 1, ' ');
  const std::string version_and_length = {1, 0, static_cast<char>(length % 256), static_cast<char>(length / 256)};
  return text("{}{}{}\n", kMagic, version_and_length, literal);
}

void write_strings(FileWriter& file, const TensorView& tensor) {
  const auto decode = [](std::string_view string, std::span<utf8proc_int32_t> characters) {
    const utf8proc_ssize_t length =
        utf8proc_decompose(reinterpret_cast<const utf8proc_uint8_t*>(string.data()), std::ssize(string),
                           characters.data(), std::ssize(characters), utf8proc_option_t());
    if (length < 0) require_utf8(string);
    return static_cast<size_t>(length);
  };
  size_t longest = 1;
  for (const std::string_view string : strings_in(tensor)) longest = std::max(longest, decode(string, {}));
  file.write(header_bytes(text("<U{}", longest), tensor.shape));
  constexpr size_t kPieceCharacters = 1 << 16;
  std::vector<utf8proc_int32_t> piece;
  for (const StringRef& string : strings_in(tensor)) {
    piece.resize(piece.size() + longest);
    decode(string, std::span(piece).last(longest));
    if (piece.size() < kPieceCharacters && &string != &strings_in(tensor).back()) continue;
    file.write(piece.data(), std::span(piece).size_bytes());
    piece.clear();
  }
}

Tensor parse_elements(const Header& header, std::string_view bytes) {
  if (header.dtype == DType::kString) return parse_strings(header, bytes);
  const std::string_view elements = take(bytes, checked_bytes(*header.shape, size_of(header.dtype)),
                                         text("{}{}", short_name(header.dtype), *header.shape));
  Tensor tensor(header.dtype, *header.shape);
  if (elements.empty()) return tensor;
  if (*header.is_fortran_order) {
    copy_from_fortran_order(elements.data(), view_of(tensor));
  } else {
    std::memcpy(tensor.data(), elements.data(), elements.size());
  }
  if (header.is_big_endian) swap_bytes(view_of(tensor));
  return tensor;
}

constexpr size_t kPieceBytes = 1 << 20;

// Appends up to `count` bytes. It grows with what is really there, whatever a header claims.
void read_more(const std::function<size_t(std::span<std::byte>)>& read, size_t count, std::string& bytes) {
  for (size_t got = 1; count > 0 && got > 0; count -= got) {
    const size_t start = bytes.size();
    bytes.resize(start + std::min(count, kPieceBytes));
    got = read(std::as_writable_bytes(std::span(bytes).subspan(start)));
    bytes.resize(start + got);
  }
}

Header read_header(const std::function<size_t(std::span<std::byte>)>& read) {
  constexpr size_t kPrefixBytes = kMagic.size() + kVersionBytes;
  constexpr size_t kLfsPointerBytes = 200;
  std::string bytes;
  read_more(read, kPrefixBytes, bytes);
  std::uint32_t length = kLfsPointerBytes;
  if (bytes.size() == kPrefixBytes && bytes.starts_with(kMagic)) {
    read_more(read, bytes[kMagic.size()] == 1 ? 2 : 4, bytes);
    length = 0;
    std::memcpy(&length, bytes.data() + kPrefixBytes, bytes.size() - kPrefixBytes);
  }
  read_more(read, length, bytes);
  std::string_view rest = bytes;
  return take_header(rest);
}

// In Fortran's order, each row has one item in each of the stored columns.
std::shared_ptr<StoredColumns> store_columns(const std::function<size_t(std::span<std::byte>)>& read,
                                             const Shape& shape, size_t item_bytes) {
  const size_t total = checked_bytes(shape, item_bytes);
  auto columns = std::make_shared<StoredColumns>(checked_bytes({shape[0]}, item_bytes));
  for (size_t done = 0;;) {
    std::string piece;
    read_more(read, kPieceBytes, piece);
    if (piece.empty() && done < total) throw truncated(total, "elements", done);
    if (piece.empty() || done == total) return columns;
    piece.resize(std::min(piece.size(), total - done));
    columns->append(piece);
    done += piece.size();
  }
}

}  // namespace

Tensor parse_npy(std::string_view bytes) {
  const Header header = take_header(bytes);
  return parse_elements(header, bytes);
}

Rows rows_of(const Tensor& tensor) {
  return {tensor.shape(), [tensor, first = int64_t{0}](int64_t count) mutable {
            TensorView rows = view_of(tensor);
            if (rows.rank() == 0) return tensor;
            rows.shape[0] = count;
            rows.data =
                rows.bytes() + std::exchange(first, first + count) * rows.shape.product(1) * size_of(rows.dtype);
            return rows.dtype == DType::kString ? with_own_strings(rows) : copy_of(rows);
          }};
}

Rows npy_rows(const std::function<size_t(std::span<std::byte>)>& read) {
  const Header header = read_header(read);
  const Shape shape = *header.shape;
  const size_t item_bytes = header.dtype == DType::kString
                                ? checked_bytes({header.string_length}, header.character_bytes)
                                : size_of(header.dtype);
  const auto columns = *header.is_fortran_order && shape.size() > 1 ? store_columns(read, shape, item_bytes) : nullptr;
  const auto take_rows = [=, left = shape.empty() ? 1 : shape[0]](int64_t count) mutable {
    Header part = header;
    if (!shape.empty()) (*part.shape)[0] = count;
    if (columns) return parse_elements(part, columns->next(count * item_bytes));
    left -= count;
    std::string bytes;
    // An archive compares its checksum when it is read past the end.
    read_more(read, checked_bytes(*part.shape, item_bytes) + (left == 0 ? 1 : 0), bytes);
    return parse_elements(part, bytes);
  };
  return {shape, take_rows};
}

Tensor read_npy(const std::string& path) {
  const MappedFile file(path);
  try {
    return parse_npy(file.bytes());
  } catch (const Error& error) {
    throw within(path, error);
  }
}

void write_npy(FileWriter& file, const TensorView& tensor) {
  if (tensor.dtype == DType::kString) return write_strings(file, tensor);
  const TypeCode& type = stored_type(tensor.dtype);
  const Tensor stored = converted(Tensor::borrow(tensor.dtype, tensor.shape, tensor.data), type.dtype);
  file.write(header_bytes(text("{}{}", size_of(type.dtype) == 1 ? '|' : '<', type.code), tensor.shape));
  file.write(stored.data(), stored.size_bytes());
}

void write_npy(const std::string& path, const TensorView& tensor, const Readers& readers) {
  FileWriter file(path, readers);
  write_npy(file, tensor);
  file.commit();
}

}  // namespace fractile
