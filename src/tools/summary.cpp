#include "tools/summary.hpp"

#include "base/io/json.hpp"
#include "base/text.hpp"
#include "tools/statistics.hpp"
#include "tools/wording.hpp"

namespace fractile {
namespace {

Json summarize_strings(const std::string& name, const Tensor& tensor, std::string& lines) {
  constexpr size_t kMostShown = 8;
  const std::vector<std::string_view> strings = tensor.strings();
  const std::vector<std::string> first(strings.begin(), strings.begin() + std::min(strings.size(), kMostShown));
  lines += text("{}  string {} ", printable(name), Shape(tensor.shape()));
  for (const std::string& string : first) lines += text(" \"{}\"", printable(string));
  lines += strings.size() > kMostShown ? " ...\n" : "\n";
  return {{"name", name},
          {"dtype", "string"},
          {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
          {"first", first}};
}

Json summarize(const std::string& name, const Tensor& tensor, std::string& lines) {
  if (tensor.dtype() == DType::kString) return summarize_strings(name, tensor, lines);
  const Statistics found = statistics_of(view_of(tensor));
  lines += text("{}  {} {}  min {:.6g}  max {:.6g}  mean {:.6g}", printable(name), tensor.dtype(),
                Shape(tensor.shape()), found.min, found.max, found.mean);
  lines += found.nans + found.infinities > 0 ? text("  NaN {}  Inf {}\n", found.nans, found.infinities) : "\n";
  return {{"name", name},
          {"dtype", to_string(tensor.dtype())},
          {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
          {"min", found.min},
          {"max", found.max},
          {"mean", found.mean},
          {"nans", found.nans},
          {"infinities", found.infinities}};
}

}  // namespace

Report summarize_values(const std::vector<ValueInfo>& order, const NamedData& values) {
  Report report;
  Json outputs = Json::array();
  for (const ValueInfo& info : order) {
    const Data data = values.contains(info.name) ? values.at(info.name) : Data();
    if (data.is_tensor()) {
      outputs.push_back(summarize(info.name, data.tensor(), report.text));
      continue;
    }
    if (data.is_map()) {
      outputs.push_back({{"name", info.name},
                         {"keys", summarize(info.name + ".keys", data.map().keys, report.text)},
                         {"values", summarize(info.name + ".values", data.map().values, report.text)}});
      continue;
    }
    report.text += text("{}  {}\n", printable(info.name),
                        data.is_none() ? "absent" : text("a sequence of {}", data.sequence().size()));
    Json& entry =
        outputs.emplace_back(Json{{"name", info.name}, {"sequence", data.is_none() ? Json() : Json::array()}});
    for (size_t i = 0; data.is_sequence() && i < data.sequence().size(); ++i) {
      entry["sequence"].push_back(summarize(text("{}.{}", info.name, i), data.sequence()[i], report.text));
    }
  }
  report.json = dump({{"outputs", outputs}});
  return report;
}

}  // namespace fractile
