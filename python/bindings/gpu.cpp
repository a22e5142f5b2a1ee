// Tensors on the GPU, in and out through DLPack.
#include "fractile/gpu.hpp"

#include <nanobind/ndarray.h>

#include "bindings.hpp"

namespace fractile::python {
namespace {

// Unlike a _core.Tensor it offers no buffer, which the host would read.
struct GpuTensor {
  Tensor tensor;
};

using Code = nb::dlpack::dtype_code;

constexpr std::pair<DType, Code> kCodes[] = {
    {DType::kFloat16, Code::Float},  {DType::kFloat32, Code::Float}, {DType::kFloat64, Code::Float},
    {DType::kInt8, Code::Int},       {DType::kInt16, Code::Int},     {DType::kInt32, Code::Int},
    {DType::kInt64, Code::Int},      {DType::kUInt8, Code::UInt},    {DType::kUInt16, Code::UInt},
    {DType::kUInt32, Code::UInt},    {DType::kUInt64, Code::UInt},   {DType::kBool, Code::Bool},
    {DType::kBFloat16, Code::Bfloat}};

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  for (const auto& [known, code] : kCodes) {
    if (known == dtype) return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
  }
  throw Error(ErrorKind::kUnsupported, "DLPack cannot carry " + to_string(dtype));
}

GpuTensor from_capsule(nb::handle capsule) {
  using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cuda>;
  Array array;
  if (!nb::try_cast(capsule, array, false))
    throw Error(ErrorKind::kInvalidArgument, "an array on the GPU must be contiguous");
  const std::span shape(array.shape_ptr(), array.ndim());
  for (const auto& [dtype, code] : kCodes) {
    if (dlpack_dtype(dtype) == array.dtype())
      return {Tensor::borrow(dtype, shape, array.data(), std::make_shared<Array>(array))};
  }
  throw Error(ErrorKind::kUnsupported, "its dtype is not one that Fractile takes through DLPack");
}

auto to_dlpack(const GpuTensor& held) {
  const Tensor& tensor = held.tensor;
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<>(tensor.data(), shape.size(), shape.data(), nb::cast(held, nb::rv_policy::copy), nullptr,
                       dlpack_dtype(tensor.dtype()), nb::device::cuda::value, 0);
}

std::vector<GpuTensor> run(const Session& session, const nb::list& given) {
  std::vector<Tensor> inputs;
  for (nb::handle value : given) {
    inputs.push_back(value.is_none()                    ? Tensor()
                     : nb::isinstance<GpuTensor>(value) ? nb::cast<GpuTensor>(value).tensor
                                                        : nb::cast<Tensor>(value));
  }
  std::vector<GpuTensor> outputs;
  const size_t known_notices = session.notices().size();
  {
    const ReleasedGil released;
    for (const Tensor& output : run_on_gpu(session, inputs)) outputs.push_back({output});
  }
  warn_of_notices(session, known_notices, 2);
  return outputs;
}

}  // namespace

void bind_gpu(nb::module_& module) {
  nb::class_<GpuTensor>(module, "GpuTensor")
      .def_static("from_capsule", from_capsule)
      .def("to_capsule", to_dlpack)
      .def("download", [](const GpuTensor& held) { return download_from_gpu(held.tensor); })
      .def_prop_ro("dtype", [](const GpuTensor& held) { return static_cast<int>(held.tensor.dtype()); })
      .def_prop_ro("shape", [](const GpuTensor& held) {
        return std::vector(held.tensor.shape().begin(), held.tensor.shape().end());
      });
  module.def("run_on_gpu", run);
}

}  // namespace fractile::python
