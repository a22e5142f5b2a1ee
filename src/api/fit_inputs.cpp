#include <algorithm>
#include <cmath>

#include "api/errors.hpp"
#include "base/spelling.hpp"
#include "base/tensor.hpp"
#include "fractile/tools.hpp"

namespace fractile {
namespace {

// Floats may be rounded. Integers never become floats: whether pixels of 0 to 255 need scaling is for the user to say.
Tensor with_dtype(const Tensor& tensor, const ValueInfo& info) {
  const DType from = tensor.dtype();
  if (from == info.dtype || info.dtype == DType::kUndefined || (is_float(info.dtype) && !is_float(from))) return tensor;
  if (from == DType::kString || info.dtype == DType::kString) return tensor;
  const Tensor result = converted(tensor, info.dtype);
  const std::vector<double> before = to_vector<double>(tensor);
  const std::vector<double> after = to_vector<double>(result);
  for (size_t i = 0; i < before.size(); ++i) {
    if (is_float(info.dtype) ? std::isfinite(before[i]) && !std::isfinite(after[i]) : before[i] != after[i]) {
      throw invalid_argument("input \"{}\" must be {}, but is {} {} and holds {}, which does not fit", info.name,
                             info.dtype, from, Shape(tensor.shape()), before[i]);
    }
  }
  return result;
}

bool allows(const ValueInfo& info, const Shape& shape) {
  const auto allows_extent = [](const Dimension& axis, int64_t extent) {
    return axis.extent < 0 || axis.extent == extent;
  };
  return !info.shape || std::ranges::equal(*info.shape, shape, allows_extent);
}

Tensor with_batch_axis(const Tensor& tensor, const ValueInfo& info) {
  if (!info.shape || info.shape->size() != tensor.shape().size() + 1) return tensor;
  Shape batched{1};
  for (const int64_t extent : tensor.shape()) batched.push_back(extent);
  return allows(info, batched) ? reshaped(tensor, batched) : tensor;
}

// What cannot be made to fit is left for the run to refuse.
Data fitted(const Data& data, const ValueInfo& info) {
  return data.is_tensor() && !info.is_sequence ? with_batch_axis(with_dtype(data.tensor(), info), info) : data;
}

bool could_be(const Data& data, const ValueInfo& info) {
  return data.is_tensor() && is_float(data.tensor().dtype()) == is_float(info.dtype) &&
         (data.tensor().dtype() == DType::kString) == (info.dtype == DType::kString) &&
         allows(info, with_batch_axis(data.tensor(), info).shape());
}

// A file holds a map as the two arrays NAME.keys and NAME.values.
void join_map(const ValueInfo& info, NamedData& arrays) {
  const std::string keys = info.name + ".keys";
  const std::string values = info.name + ".values";
  if (info.key_dtype == DType::kUndefined || !arrays.contains(keys) || !arrays.contains(values)) return;
  arrays[info.name] =
      Map{with_dtype(arrays[keys].tensor(), {keys, info.key_dtype}), with_dtype(arrays[values].tensor(), info)};
  arrays.erase(keys);
  arrays.erase(values);
}

NamedData fit(const Session& session, NamedData spare) {
  std::erase_if(spare, [](const auto& entry) { return entry.second.is_none(); });
  NamedData inputs;
  for (const auto* infos : {&session.inputs(), &session.overridable_inputs()}) {
    for (const ValueInfo& info : *infos) {
      join_map(info, spare);
      if (auto entry = spare.extract(spare.contains(info.name) ? info.name : as_text(info.name)))
        inputs[info.name] = fitted(entry.mapped(), info);
    }
  }
  const auto is_missing = [&](const ValueInfo& info) { return !info.is_optional && !inputs.contains(info.name); };
  const auto missing = std::ranges::find_if(session.inputs(), is_missing);
  if (missing == session.inputs().end() || spare.empty()) return inputs;

  std::vector<std::string> held;
  for (const auto& [key, data] : spare) {
    held.push_back(text("{}{}", key.empty() ? "an array without a name" : text("\"{}\"", key),
                        data.is_tensor() ? text(" ({})", data.tensor()) : ""));
  }
  if (spare.size() > 1) std::erase_if(spare, [&](const auto& entry) { return !could_be(entry.second, *missing); });
  if (session.inputs().size() > 1 || spare.size() != 1) {
    std::vector<std::string> names;
    for (const ValueInfo& info : session.inputs()) names.push_back(text("\"{}\"", info.name));
    throw invalid_argument(
        "input \"{}\" is missing, and cannot be told among {}: name the arrays as the model does: {}", missing->name,
        join(held), join(names));
  }
  inputs[missing->name] = fitted(spare.begin()->second, *missing);
  return inputs;
}

}  // namespace

NamedData fit_inputs(const Session& session, const NamedData& arrays) {
  return reporting("", [&] { return fit(session, arrays); });
}

}  // namespace fractile
