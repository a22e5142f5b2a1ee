#include <algorithm>
#include <array>
#include <set>

#include "api/errors.hpp"
#include "base/data.hpp"
#include "base/io/npy.hpp"
#include "base/spelling.hpp"
#include "fractile/tools.hpp"
#include "tools/compare/difference.hpp"
#include "tools/tune/samples.hpp"

namespace fractile {
namespace {

// Between a row alone and the same row in a batch. A model that quantises as it runs takes its scales from the batch.
constexpr double kBatchTolerance = 0.05;

using OpenRows = std::map<std::string, std::function<Rows()>>;

const ValueInfo* input_named(const Session& session, const std::string& name) {
  for (const auto* infos : {&session.inputs(), &session.overridable_inputs()}) {
    for (const ValueInfo& info : *infos) {
      if (info.name == name || as_text(info.name) == name) return &info;
    }
  }
  return nullptr;
}

// Whether the input takes that shape from its axis `first` on.
bool takes(const ValueInfo& info, const Shape& shape, size_t first = 0) {
  if (!info.shape) return first == 0;
  const auto allows = [](const Dimension& axis, int64_t extent) { return axis.extent < 0 || axis.extent == extent; };
  return first <= info.shape->size() && std::ranges::equal(std::span(*info.shape).subspan(first), shape, allows);
}

// How the first axis of an array becomes samples.
struct Cut {
  enum Kind { kShared, kExtraAxis, kFixedBatch, kOpenAxis };
  Kind kind = kShared;
  int64_t rows = 1;  // In each sample.
};

Cut cut_for(const ValueInfo& info, const Shape& shape) {
  if (shape.empty() || info.is_sequence) return {};
  const int64_t batch = info.shape && !info.shape->empty() ? (*info.shape)[0].extent : -1;
  if (takes(info, shape)) return {batch < 0 ? Cut::kOpenAxis : Cut::kShared};
  if (batch <= 1 && takes(info, shape, 1)) return {};
  if (takes(info, shape.slice(1))) return {Cut::kExtraAxis};
  if (batch > 0 && shape[0] % batch == 0 && takes(info, shape.slice(1), 1)) return {Cut::kFixedBatch, batch};
  return {};
}

class Splitter {
 public:
  Splitter(Session session, std::string file, OpenRows arrays, NamedData others)
      : session_(std::move(session)), file_(std::move(file)), open_(std::move(arrays)), others_(std::move(others)) {
    reopen();
    choose_cuts();
  }

  std::optional<Sample> next() {
    if (taken_ == count_) return std::nullopt;
    const std::string name = file_.empty() || cuts_.empty() ? file_ : text("{}[{}]", file_, taken_);
    ++taken_;
    return Sample{take(1), name, file_};
  }

 private:
  // An array that cannot be read, such as a label that is pickled, matters only if the model needs it.
  void reopen() {
    for (const auto& [name, open] : open_) {
      try {
        rows_[name] = reporting(name, open);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::kUnsupported || input_named(session_, name) != nullptr || open_.size() == 1)
          throw;
      }
    }
  }

  // A model's only input may go by any name.
  const ValueInfo* input_for(const std::string& name) const {
    if (const ValueInfo* info = input_named(session_, name)) return info;
    const auto is_named = [&](const auto& array) { return input_named(session_, array.first) != nullptr; };
    const bool is_free = session_.inputs().size() == 1 && std::ranges::none_of(rows_, is_named);
    return is_free && !is_label(name) ? session_.inputs().data() : nullptr;
  }

  void choose_cuts() {
    int64_t proven = -1;  // The number of samples, if an array is too large to be one.
    std::set<int64_t> open_extents;
    bool is_named_batch = true;
    for (const auto& [name, rows] : rows_) {
      const ValueInfo* info = input_for(name);
      const Cut cut = info != nullptr ? cut_for(*info, rows.shape) : Cut();
      if (cut.kind == Cut::kShared) continue;
      cuts_[name] = cut;
      const int64_t count = rows.shape[0] / cut.rows;
      if (cut.kind == Cut::kOpenAxis) {
        open_extents.insert(count);
        is_named_batch &= info->shape && plain_word((*info->shape)[0].name).find("batch") != std::string::npos;
      } else if (proven >= 0 && proven != count) {
        throw invalid_argument("\"{}\" holds {} samples, but another array holds {}", name, count, proven);
      } else {
        proven = count;
      }
    }
    if (proven < 0 && is_named_batch && open_extents.size() > 1 && *open_extents.begin() > 1)
      throw invalid_argument(
          "the arrays hold different numbers of samples: {}; if they are one, put it in a folder or a list",
          join(open_extents));
    if (proven >= 0) return cut_into(proven);
    if (open_extents == std::set<int64_t>{0}) return cut_into(0);
    const auto is_input = [&](const auto& entry) { return input_named(session_, entry.first) != nullptr; };
    if (open_extents.size() == 1 && *open_extents.begin() > 1 && std::ranges::none_of(others_, is_input)) {
      cut_into(*open_extents.begin());
      if (is_named_batch) return;
      const bool is_batch = has_independent_rows();
      reopen();
      if (is_batch) return;
    }
    cuts_.clear();
    count_ = 1;
  }

  // Arrays that no input takes, such as labels, are cut along. All samples share the others.
  void cut_into(int64_t count) {
    count_ = count;
    std::erase_if(cuts_, [&](const auto& cut) { return rows_.at(cut.first).shape[0] != count * cut.second.rows; });
    int64_t batch = 1;
    for (const auto& [name, cut] : cuts_) batch = std::max(batch, cut.rows);
    for (const auto& [name, rows] : rows_) {
      if (cuts_.contains(name) || input_named(session_, name) != nullptr || rows.shape.empty()) continue;
      if (rows.shape[0] == count) cuts_[name] = {Cut::kExtraAxis};
      if (rows.shape[0] == count * batch && batch > 1) cuts_[name] = {Cut::kFixedBatch, batch};
    }
  }

  NamedData take(int64_t samples) {
    NamedData arrays = others_;
    for (auto& array : rows_) {
      const std::string& name = array.first;
      const Shape& shape = array.second.shape;
      const auto read = [&](int64_t count) { return reporting(name, [&] { return array.second.take(count); }); };
      const auto cut = cuts_.find(name);
      if (cut == cuts_.end()) {
        if (!shared_.contains(name)) shared_[name] = read(shape.empty() ? 1 : shape[0]);
        arrays[name] = shared_[name];
        continue;
      }
      const Tensor part = read(samples * cut->second.rows);
      const bool drops_axis = cut->second.kind == Cut::kExtraAxis && samples == 1;
      arrays[name] = drops_axis ? reshaped(part, Shape(part.shape()).slice(1)) : part;
    }
    return arrays;
  }

  // The first axis may be time, or the nodes of a graph. It is a batch if two rows give together what they give alone.
  bool has_independent_rows() try {
    const auto run = [&](int64_t samples) {
      NamedData arrays = take(samples);
      take_label(session_, arrays);
      return session_.run(fit_inputs(session_, arrays));
    };
    const std::array alone{run(1), run(1)};
    reopen();
    bool has_rows = false;
    for (const auto& [name, data] : run(2)) {
      if ((!data.is_tensor() && !data.is_map()) || tensors_in(data).back().shape().empty()) continue;
      Rows together = rows_of(tensors_in(data).back());
      if (together.shape[0] != 2) continue;
      for (const NamedData& outputs : alone) {
        const Tensor row = together.take(1);
        const Tensor expected = tensors_in(outputs.at(name)).back();
        if (row.size() != expected.size()) return false;
        if (output_error({{"", row}}, {{"", reshaped(expected, row.shape())}}) > kBatchTolerance) return false;
      }
      has_rows = true;
    }
    return has_rows;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInvalidArgument && error.kind() != ErrorKind::kInvalidModel) throw;
    return false;
  }

  Session session_;
  std::string file_;
  OpenRows open_;
  NamedData others_;  // What is no tensor.
  std::map<std::string, Rows> rows_;
  std::map<std::string, Cut> cuts_;
  NamedData shared_;
  int64_t count_ = 1;
  int64_t taken_ = 0;
};

SampleSource source_of(const Session& session, const std::string& file, const OpenRows& arrays,
                       const NamedData& others) {
  const auto splitter = reporting(file, [&] { return std::make_shared<Splitter>(session, file, arrays, others); });
  return [splitter, file] { return reporting(file, [&] { return splitter->next(); }); };
}

}  // namespace

SampleSource split_samples(const Session& session, const NamedData& arrays) {
  OpenRows tensors;
  NamedData others;
  for (const auto& [name, data] : arrays) {
    if (data.is_tensor()) {
      tensors[name] = [tensor = data.tensor()] { return rows_of(tensor); };
    } else if (!data.is_none()) {
      others[name] = data;
    }
  }
  return source_of(session, "", tensors, others);
}

SampleSource split_samples(const Session& session, const std::string& file,
                           const std::map<std::string, std::function<ReadBytes()>>& arrays) {
  OpenRows files;
  for (const auto& [name, open] : arrays) files[name] = [open = open] { return npy_rows(open()); };
  return source_of(session, file, files, {});
}

}  // namespace fractile
