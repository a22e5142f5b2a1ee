#include "fractile/convert.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "base/format_table.hpp"
#include "base/io/npy.hpp"
#include "base/platform/file.hpp"
#include "base/spelling.hpp"
#include "kernels/copy/trans_data.hpp"

namespace fractile {
namespace {

// How a tensor is held.
struct Form {
  Form(const Format& format, DType dtype) : layout(Layout::named(format.name, dtype, format.options)), dtype(dtype) {}

  Layout layout;
  DType dtype;
};

DType either(DType preferred, DType fallback) { return preferred != DType::kUndefined ? preferred : fallback; }

void require_stored_shape(const Tensor& stored, const Form& form, const Shape& shape) {
  checked_bytes(shape, size_of(form.dtype));
  const Shape expected = form.layout.physical_shape(shape);
  if (Shape(stored.shape()) == expected || Shape(stored.shape()) == Shape{expected.product()}) return;
  throw invalid_argument("{}{} in {} is stored as {}, and the data has shape {}", short_name(form.dtype), shape,
                         form.layout, expected, Shape(stored.shape()));
}

Tensor rearranged(const Tensor& source, const Shape& shape, const Form& from, const Form& to) {
  if (from.dtype == DType::kString || to.dtype == DType::kString) throw invalid_argument("strings have no formats");
  require_stored_shape(source, from, shape);
  static const Threads threads(Threads::available());
  const Tensor result(to.dtype, to.layout.physical_shape(shape));
  kernels::TransData(shape, from.layout, from.dtype, to.layout, to.dtype, threads).run(source.data(), result.data());
  return result;
}

bool is_npy(std::string_view path) { return plain_word(path).ends_with(".npy"); }

Shape plain_shape(const Shape& stored, const Format& format, DType dtype) {
  if (Form(format, dtype).layout.is_plain()) return stored;
  if (same_word(format.name, "NHWC") && stored.size() == 4) return {stored[0], stored[3], stored[1], stored[2]};
  if (same_word(format.name, "HWCN") && stored.size() == 4) return {stored[3], stored[2], stored[0], stored[1]};
  throw invalid_argument("{} in {} does not tell the plain tensor's shape, so that must be given", stored, format.name);
}

Tensor read_raw(const std::string& path, const Format& format, DType dtype, const Shape& shape) {
  if (dtype == DType::kUndefined || shape.empty()) throw invalid_argument("a raw file needs a shape and a dtype");
  checked_bytes(shape, size_of(dtype));
  const Shape stored = Form(format, dtype).layout.physical_shape(shape);
  const size_t bytes = checked_bytes(stored, size_of(dtype));
  const auto file = std::make_shared<MappedFile>(path);
  refuse_lfs_pointer(file->bytes());
  if (file->bytes().size() != bytes) {
    throw invalid_argument("{}{} in {} takes {} bytes, and the file has {}", short_name(dtype), shape, format.name,
                           bytes, file->bytes().size());
  }
  return Tensor::borrow(dtype, stored, file->bytes().data(), file);
}

// An option that neither takes stays, to be refused.
std::pair<Format, Format> formats_of(const FileConversion& conversion) {
  const LayoutOptions& options = conversion.options;
  return {{conversion.from, without_options_of_other(options, conversion.from, conversion.to)},
          {conversion.to, without_options_of_other(options, conversion.to, conversion.from)}};
}

}  // namespace

Tensor to_format(const Tensor& plain, const Format& format, DType dtype) {
  return rearranged(plain, plain.shape(), {{}, plain.dtype()}, {format, either(dtype, plain.dtype())});
}

Tensor from_format(const Tensor& stored, const Format& format, std::span<const int64_t> shape, DType dtype) {
  return rearranged(stored, shape, {format, stored.dtype()}, {{}, either(dtype, stored.dtype())});
}

Tensor convert_file(const std::string& input, const std::string& output, const FileConversion& conversion) {
  const auto [from, to] = formats_of(conversion);
  Tensor source = is_npy(input) ? read_npy(input) : Tensor();
  Tensor result;
  try {
    Shape shape = conversion.shape;
    if (!source) source = read_raw(input, from, either(conversion.from_dtype, conversion.dtype), shape);
    if (either(conversion.from_dtype, source.dtype()) != source.dtype()) {
      throw invalid_argument("it holds {}, not {}", source.dtype(), conversion.from_dtype);
    }
    if (shape.empty()) shape = plain_shape(source.shape(), from, source.dtype());
    std::error_code absent;
    if (either(conversion.dtype, source.dtype()) != source.dtype() &&
        std::filesystem::equivalent(input, output, absent))
      throw invalid_argument("writing it would replace the input with values of another dtype");
    result = rearranged(source, shape, {from, source.dtype()}, {to, either(conversion.dtype, source.dtype())});
  } catch (const Error& error) {
    throw error.kind() == ErrorKind::kIo ? error : within(input, error);
  }
  Readers readers;
  readers.narrow_to(input);
  is_npy(output) ? write_npy(output, view_of(result), readers)
                 : write_file(output, {static_cast<const char*>(result.data()), result.size_bytes()}, readers);
  return result;
}

}  // namespace fractile
