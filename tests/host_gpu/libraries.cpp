#include "libraries.hpp"

#include <algorithm>

namespace fractile::cuda {
namespace {

float finish(const Epilogue& epilogue, double sum, const Elements& y, const LibraryCall::Tensors& tensors,
             int64_t channel, int64_t offset) {
  if (epilogue.has_bias) sum += Elements{y.dtype, tensors[2]}.real(channel);
  if (epilogue.has_residual) sum += Elements{y.dtype, tensors[3]}.real(offset);
  if (epilogue.activation == kernels::Activation::Kind::kRelu) return std::fmax(sum, 0.0);  // It loses a NaN.
  return activate({epilogue.activation}, static_cast<float>(sum));
}

// The rows of op(matrix), or else its columns, one after another.
std::vector<float> vectors_of(const BlasMatrices& matrices, void* data, int64_t batch, bool wants_rows) {
  FRACTILE_ASSERT(matrices.leading >= matrices.rows);
  const Elements elements{matrices.dtype, data};
  std::vector<float> values(matrices.rows * matrices.columns);
  for (int64_t column = 0; column < matrices.columns; ++column) {
    for (int64_t row = 0; row < matrices.rows; ++row) {
      values[wants_rows != matrices.is_transposed ? row * matrices.columns + column : column * matrices.rows + row] =
          elements.real(batch * matrices.batch_stride + column * matrices.leading + row);
    }
  }
  return values;
}

}  // namespace

void evaluate(const BlasProduct& call, const LibraryCall::Tensors& tensors) {
  const auto extents = [](const BlasMatrices& x) {
    return x.is_transposed ? std::pair(x.columns, x.rows) : std::pair(x.rows, x.columns);
  };
  const auto [m, k] = extents(call.a);
  const int64_t n = extents(call.b).second;
  FRACTILE_ASSERT(extents(call.b).first == k && extents(call.d) == std::pair(m, n) && !call.d.is_transposed);
  FRACTILE_ASSERT(call.a.dtype == call.b.dtype && (call.d.dtype == call.a.dtype || call.d.dtype == DType::kFloat32));
  const Elements d{call.d.dtype, tensors[4]};
  for (int64_t batch = 0; batch < call.batch; ++batch) {
    const std::vector<float> rows = vectors_of(call.a, tensors[1], batch, true);
    const std::vector<float> columns = vectors_of(call.b, tensors[0], batch, false);
    for (int64_t i = 0; i < m * n; ++i) {
      const int64_t row = i / n;
      const int64_t column = i % n;
      double sum = 0;
      for (int64_t j = 0; j < k; ++j) sum += double{rows[row * k + j]} * columns[column * k + j];
      const int64_t offset = batch * call.d.batch_stride + column * call.d.leading + row;
      d.store(offset, finish(call.epilogue, call.alpha * sum, d, tensors, row, offset));
    }
  }
}

bool has_matching_extents(const DnnConvolution& call) {
  const Shape& image = (call.is_transposed ? call.y : call.x).shape;
  const Shape& windows = (call.is_transposed ? call.x : call.y).shape;
  for (size_t k = 0; k < call.strides.size(); ++k) {
    const int64_t reach = (call.w.shape[k + 2] - 1) * call.dilations[k] + 1;
    const int64_t padded = image[k + 2] + call.pads_begin[k] + call.pads_end[k];
    if (call.pads_end[k] < 0 || (padded - reach) / call.strides[k] + 1 != windows[k + 2]) return false;
  }
  return true;
}

// Each weight joins an element of the image to one of the windows. A transposed convolution sums the other way.
void evaluate(const DnnConvolution& call, const LibraryCall::Tensors& tensors) {
  const size_t rank = call.y.shape.size();
  FRACTILE_ASSERT((rank == 4 || rank == 5) && call.x.dtype == call.w.dtype);
  const Array& image = call.is_transposed ? call.y : call.x;
  const Array& windows = call.is_transposed ? call.x : call.y;
  const Elements x{call.x.dtype, tensors[0]};
  const Elements w{call.w.dtype, tensors[1]};
  const Elements y{call.y.dtype, tensors[4]};
  const int64_t depth = call.w.shape[1];
  const int64_t filters_per_group = call.w.shape[0] / (image.shape[1] / depth);
  const Shape kernel = call.w.shape.slice(2);
  std::vector<double> sums(call.y.shape.product());
  Shape at = Shape::filled(rank, 0);
  do {
    const int64_t window = offset_of(at, windows.strides);
    Shape tap = Shape::filled(rank - 2, 0);
    do {
      int64_t pixel = at[0] * image.strides[0] + at[1] / filters_per_group * depth * image.strides[1];
      int64_t w_offset = at[1] * call.w.strides[0];
      bool is_inside = true;
      for (size_t k = 0; k < rank - 2; ++k) {
        const int64_t position = at[k + 2] * call.strides[k] - call.pads_begin[k] + tap[k] * call.dilations[k];
        is_inside &= position >= 0 && position < image.shape[k + 2];
        pixel += position * image.strides[k + 2];
        w_offset += tap[k] * call.w.strides[k + 2];
      }
      for (int64_t c = 0; is_inside && c < depth; ++c, pixel += image.strides[1]) {
        sums.at(call.is_transposed ? pixel : window) +=
            double{x.real(call.is_transposed ? window : pixel)} * w.real(w_offset + c * call.w.strides[1]);
      }
    } while (next_index(tap, kernel));
  } while (next_index(at, windows.shape));
  do {
    const int64_t offset = offset_of(at, call.y.strides);
    y.store(offset, finish(call.epilogue, sums[offset], y, tensors, at[1], offset));
  } while (next_index(at, call.y.shape));
}

// Nothing is promised for a row whose scores all have a huge bias, so here it gives what a caller cannot tell from a
// result.
void evaluate(const DnnAttention& call, const LibraryCall::Tensors& tensors) {
  for (const Array* array : {&call.query, &call.key, &call.value, &call.y}) {
    FRACTILE_ASSERT(size_of(array->dtype) == 2 && array->dtype == call.y.dtype && array->strides[3] == 1);
    for (int64_t number : {array->strides[0], array->strides[1], array->strides[2], array->shape[3]})
      FRACTILE_ASSERT(number > 0 && number % 8 == 0);
  }
  const auto read = [&](const Array& array, size_t tensor, const Shape& index) {
    return double{Elements{array.dtype, tensors[tensor]}.real(offset_of(index, array.strides))};
  };
  const Shape rows = call.query.shape.slice(0, 3);
  std::optional<Array> bias = call.bias;
  if (bias) bias->strides = broadcast_strides(bias->shape, bias->strides, 4);
  auto* log_sum = static_cast<float*>(tensors[5]);
  Shape at = Shape::filled(3, 0);
  do {
    const int64_t kv_head = at[1] / (call.query.shape[1] / call.key.shape[1]);
    std::vector<double> weights(call.key.shape[2]);
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      for (int64_t i = 0; i < call.query.shape[3]; ++i)
        weights[key] +=
            call.scale * read(call.query, 0, {at[0], at[1], at[2], i}) * read(call.key, 1, {at[0], kv_head, key, i});
      if (bias) weights[key] += read(*bias, 3, {at[0], at[1], at[2], key});
    }
    const double largest = std::ranges::max(weights);
    const bool is_open = bias && largest < -1e8;
    double total = 0;
    for (double& weight : weights) total += weight = std::exp(weight - largest);
    *log_sum++ = is_open ? 0 : static_cast<float>(largest + std::log(total));
    for (int64_t i = 0; i < call.y.shape[3]; ++i) {
      double sum = 0;
      for (int64_t key = 0; key < std::ssize(weights); ++key)
        sum += weights[key] * read(call.value, 2, {at[0], kv_head, key, i});
      Elements{call.y.dtype, tensors[4]}.store(offset_of({at[0], at[1], at[2], i}, call.y.strides),
                                               is_open ? 7 : static_cast<float>(sum / total));
    }
  } while (next_index(at, rows));
}

}  // namespace fractile::cuda
