#include "base/io/npy.hpp"

#include "base/expect_error.hpp"
#include "base/platform/file.hpp"
#include "base/temporary_directory.hpp"

namespace fractile {
namespace {

using namespace std::string_literals;

std::string npy(const std::string& header, const std::string& elements, char version = 1) {
  return "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size()) + std::string(version == 1 ? 1 : 3, '\0') +
         header + elements;
}

std::string header(const std::string& descr, const std::string& shape, const std::string& fortran_order = "False") {
  return "{'descr': " + descr + ", 'fortran_order': " + fortran_order + ", 'shape': " + shape + ", }";
}

TEST(Npy, ReadsEachVersion) {
  for (char version : {1, 2, 3}) {
    const Tensor tensor = parse_npy(npy(header("'<i2'", "(2,)"), "\1\0\0\1"s, version));
    EXPECT_TRUE(same_bits(tensor, make_tensor<std::int16_t>({2}, {1, 256})));
  }
}

TEST(Npy, ReadsBigEndianFortranOrder) {
  const Tensor tensor = parse_npy(npy(header("'>u2'", "(2L, 3L)", "True"), "\0\1\0\4\0\2\0\5\0\3\0\6"s));
  EXPECT_TRUE(same_bits(tensor, make_tensor<std::uint16_t>({2, 3}, {1, 2, 3, 4, 5, 6})));
}

TEST(Npy, WritesWhatNumPyWrites) {
  const TemporaryDirectory directory;
  write_npy(directory / "a.npy", view_of(make_tensor<std::int8_t>({2}, {1, 2})));
  const std::string literal = header("'|i1'", "(2,)");
  EXPECT_EQ(MappedFile(directory / "a.npy").bytes(),
            npy(literal + std::string(117 - literal.size(), ' ') + "\n", "\1\2"));
}

TEST(Npy, WidensWhatNumPyLacksAndKeepsAnyShape) {
  const TemporaryDirectory directory;
  using enum DType;
  for (const auto& [dtype, stored] : {std::pair{kBFloat16, kFloat32}, {kInt4, kInt8}, {kFloat16, kFloat16}}) {
    for (const Shape& shape : {Shape(), Shape{0, 2}, Shape{1, 2, 1}}) {
      write_npy(directory / "a.npy", view_of(make_tensor<int>(shape, {-3, 5}, dtype)));
      EXPECT_TRUE(same_bits(read_npy(directory / "a.npy"), make_tensor<int>(shape, {-3, 5}, stored)));
    }
  }
}

TEST(Npy, SaysWhatIsWrong) {
  const TemporaryDirectory directory;
  write_file(directory / "text.npy", "hello");
  expect_error([&] { read_npy(directory / "text.npy"); }, "text.npy: not a .npy file");
  expect_error([] { parse_npy(npy(header("'<f4'", "(3,)"), "1234")); }, "expected 12 bytes of f32[3], got 4");
  expect_error([] { parse_npy(npy(header("'<f4'", "(-1,)"), "")); }, "expected an extent");
  expect_error([] { parse_npy(npy("{'descr': '<f4'}", "")); }, "expected descr, fortran_order and shape");
  const auto expect_unsupported = [](const std::string& bytes, std::string_view words) {
    expect_error([&] { parse_npy(bytes); }, words, ErrorKind::kUnsupported);
  };
  expect_unsupported(npy(header("'<f4'", "()"), "1234", 4), "version 4");
  expect_unsupported(npy(header("'|O'", "()"), ""), "\"|O\"");
  expect_unsupported(npy(header("'<V2'", "()"), "12"), "bfloat16");
  expect_unsupported(npy(header("[('a', '<f4')]", "()"), "1234"), "records");
  expect_unsupported(npy(header("'<f4'", "(4294967296, 4294967296)"), ""), "past the limit");
}

TEST(Npy, RefusesEveryTruncation) {
  const std::string whole = npy(header("'<f4'", "(1,)"), "1234");
  for (size_t size = 0; size < whole.size(); ++size) EXPECT_THROW(parse_npy(whole.substr(0, size)), Error);
}

}  // namespace
}  // namespace fractile
