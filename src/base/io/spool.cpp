#include "base/io/spool.hpp"

#include <algorithm>
#include <cstring>

#include "base/data.hpp"
#include "base/io/checksum.hpp"
#include "base/tensor.hpp"

namespace fractile {
namespace {

enum Kind : int64_t { kNone, kTensor, kSequence, kMap };

class Encoder {
 public:
  explicit Encoder(const Spool::Record& record) {
    for (const auto& [name, data] : record) {
      put_bytes(name);
      put(data.is_tensor() ? kTensor : data.is_sequence() ? kSequence : data.is_map() ? kMap : kNone);
      put(std::ssize(tensors_in(data)));
      for (const Tensor& tensor : tensors_in(data)) put_tensor(tensor);
    }
  }

  std::string bytes;

 private:
  void put(int64_t number) { bytes.append(reinterpret_cast<const char*>(&number), sizeof(number)); }

  void put_bytes(std::string_view piece) {
    put(std::ssize(piece));
    bytes += piece;
  }

  void put_tensor(const Tensor& tensor) {
    put(static_cast<int64_t>(tensor.dtype()));
    put(std::ssize(tensor.shape()));
    for (const int64_t extent : tensor.shape()) put(extent);
    if (tensor.dtype() != DType::kString) return put_bytes({static_cast<char*>(tensor.data()), tensor.size_bytes()});
    for (const std::string_view string : tensor.strings()) put_bytes(string);
  }
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  Spool::Record record() {
    Spool::Record record;
    while (!rest_.empty()) {
      Data& data = record[std::string(take_bytes())];
      const int64_t kind = take();
      std::vector<Tensor> tensors(take());
      for (Tensor& tensor : tensors) tensor = take_tensor();
      if (kind == kTensor) data = tensors[0];
      if (kind == kSequence) data = tensors;
      if (kind == kMap) data = Map{tensors[0], tensors[1]};
    }
    return record;
  }

 private:
  int64_t take() {
    int64_t number = 0;
    std::memcpy(&number, rest_.data(), sizeof(number));
    rest_.remove_prefix(sizeof(number));
    return number;
  }

  std::string_view take_bytes() {
    const size_t length = take();
    const std::string_view piece = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return piece;
  }

  Tensor take_tensor() {
    const auto dtype = static_cast<DType>(take());
    Shape shape = Shape::filled(take(), 0);
    for (int64_t& extent : shape) extent = take();
    if (dtype == DType::kString) {
      std::vector<std::string_view> strings(shape.product());
      for (std::string_view& string : strings) string = take_bytes();
      return Tensor::of_strings(shape, strings);
    }
    Tensor tensor(dtype, shape);
    std::ranges::copy(take_bytes(), static_cast<char*>(tensor.data()));
    return tensor;
  }

  std::string_view rest_;
};

}  // namespace

void Spool::push_back(const Record& record) {
  const Encoder encoded(record);
  const size_t start = ends_.empty() ? 0 : ends_.back();
  file_.write(start, encoded.bytes);
  ends_.push_back(start + encoded.bytes.size());
}

Spool::Record Spool::operator[](size_t index) const {
  const size_t start = index == 0 ? 0 : ends_[index - 1];
  return Decoder(file_.read(start, ends_[index] - start)).record();
}

std::uint64_t checksum_of(const Spool::Record& record) { return checksum(Encoder(record).bytes); }

}  // namespace fractile
