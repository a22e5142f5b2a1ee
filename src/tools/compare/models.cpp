#include "tools/compare/models.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "tools/compare/interfaces.hpp"
#include "tools/compare/pairs.hpp"

namespace fractile {
namespace {

constexpr size_t kMostFetchedBytes = size_t{256} << 20;

// A peer cannot stop between nodes, so it runs once for each batch of tensors.
class PeerTensors {
 public:
  PeerTensors(const Peer& peer, const ModelSurvey& reference, const Partners& partners) : peer_(peer) {
    size_t bytes = 0;
    for (const std::optional<size_t>& partner : partners) {
      if (!partner) continue;
      const Surveyed& tensor = reference.tensors[*partner];
      // NumPy has no other types.
      const bool is_common = bit_width(tensor.dtype) >= 8 && tensor.dtype != DType::kBFloat16 &&
                             (bit_width(tensor.dtype) > 8 || !is_float(tensor.dtype));
      if (tensor.is_input() || !is_common || batch_of_.contains(tensor.name)) continue;
      const size_t size = checked_bytes(tensor.shape, size_of(tensor.dtype));
      if (batches_.empty() || (bytes += size) > kMostFetchedBytes) {
        batches_.emplace_back();
        bytes = size;
      }
      batches_.back().push_back(tensor.name);
      batch_of_[tensor.name] = batches_.size() - 1;
    }
  }

  Tensor get(const std::string& name) {
    const auto batch = batch_of_.find(name);
    if (batch == batch_of_.end()) return {};
    if (held_batch_ != batch->second) {
      held_.clear();
      held_ = peer_.tensors(batches_[batch->second]);
      held_batch_ = batch->second;
    }
    const auto found = held_.find(name);
    return found != held_.end() && found->second.is_tensor() ? found->second.tensor() : Tensor();
  }

 private:
  const Peer& peer_;
  std::vector<std::vector<std::string>> batches_;
  std::map<std::string, size_t> batch_of_;
  std::optional<size_t> held_batch_;
  NamedData held_;
};

// One of the two models, in the form whose tensors are compared.
struct Side {
  const ComparedModel& model;
  const ModelRun* run;
  ModelSurvey survey;
};

// Gives each tensor of the subject its partner, as floats and in its own shape.
class PartnerReference final : public Reference {
 public:
  PartnerReference(const Side& subject, const Side& reference, const Partners& partners, PeerTensors* peer)
      : subject_(subject.survey), reference_(reference), partners_(partners), peer_(peer) {
    if (peer != nullptr) return;
    Wanted wanted;
    for (size_t i = 0; i < partners.size(); ++i) {
      if (const std::optional<size_t> partner = partners[i]; partner && !reference.survey.tensors[*partner].is_input())
        wanted.emplace(reference.survey.tensors[*partner].name, subject_.tensors[i].name);
    }
    running_ = run_reference(*reference.run, std::move(wanted));
  }

  Tensor take(const TensorId& id, const Shape& shape) override {
    const auto found = subject_.by_name.find(id.name);
    const std::optional<size_t> index = found != subject_.by_name.end() ? partners_[found->second] : std::nullopt;
    if (!index) return {};
    const Surveyed& partner = reference_.survey.tensors[*index];
    Tensor tensor = partner.is_input() ? reference_.model.inputs.at(partner.name).tensor()
                    : peer_ != nullptr ? peer_->get(partner.name)
                                       : running_->take(id, shape);
    if (tensor && partner.codes) tensor = partner.codes->decode(tensor);
    if (tensor) tensor = turned_to_first(tensor, turn_between(subject_.tensors[found->second], partner));
    return tensor && tensor.size() == shape.product() ? reshaped(tensor, shape) : tensor;
  }

  std::optional<NamedData> finish() override { return std::nullopt; }

 private:
  const ModelSurvey& subject_;
  const Side& reference_;
  const Partners& partners_;
  PeerTensors* peer_;
  std::unique_ptr<Reference> running_;
};

// The nodes behind a tensor, as far back as the nearest compared ones, in the order in which they run.
std::vector<const Surveyed*> stretch_to(const ModelSurvey& survey, size_t last, const std::vector<bool>& is_compared) {
  constexpr size_t kMostListed = 64;
  std::set<size_t> indices{last};
  survey.walk_back(
      last, [&](size_t i) { return !is_compared[i] && indices.size() < kMostListed && indices.insert(i).second; });
  std::vector<const Surveyed*> stretch;
  for (const size_t i : indices) {
    const Surveyed& tensor = survey.tensors[i];
    if (!tensor.is_input() && (i == last || tensor.main_op != "DequantizeLinear")) stretch.push_back(&tensor);
  }
  return stretch;
}

std::vector<std::string> nodes_of(const std::vector<const Surveyed*>& stretch) {
  std::vector<std::string> nodes;
  for (const Surveyed* tensor : stretch) {
    for (const std::string& node : tensor->origins) {
      if (std::ranges::count(nodes, node) == 0) nodes.push_back(node);
    }
  }
  return nodes;
}

const Surveyed& main_node(const std::vector<const Surveyed*>& stretch) {
  return **std::max_element(stretch.rbegin(), stretch.rend(),
                            [](const auto* a, const auto* b) { return a->work < b->work; });
}

// The reference's node, if a tool has named the subject's nodes after it, or the last of them after its result.
const Surveyed* original_of(const std::vector<const Surveyed*>& own, const std::vector<const Surveyed*>& other) {
  for (auto piece = own.rbegin(); piece != own.rend(); ++piece) {
    const bool is_last = piece == own.rbegin();
    if (!is_last && (*piece)->main_op.ends_with("QuantizeLinear")) continue;  // It has an earlier result's name.
    for (const std::string_view stem : stems_of((*piece)->node)) {
      if (stem == (*piece)->node) continue;
      for (const Surveyed* candidate : other) {
        if (stem == candidate->node) return candidate;
        // A product with its activation is named after the activation's result.
        if (is_last && stem == candidate->name) return (*piece)->work == Work::kProduct ? &main_node(other) : candidate;
      }
    }
  }
  return nullptr;
}

// Names each row after the node that is the likeliest to be at fault, among those that it covers.
std::vector<TensorRow> named_rows(PairRows pairs, const Partners& partners, const ModelSurvey& subject,
                                  const ModelSurvey& reference) {
  std::vector<bool> is_compared(subject.tensors.size());
  std::vector<bool> is_partner(reference.tensors.size());
  for (size_t i = 0; i < partners.size(); ++i) {
    if (const std::optional<size_t> partner = partners[i]) is_compared[i] = is_partner[*partner] = true;
  }
  std::set<std::string_view> reference_nodes;
  for (const Surveyed& tensor : reference.tensors) reference_nodes.insert(tensor.node);
  std::vector<TensorRow> rows;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const std::optional<size_t> partner = partners[i];
    std::optional<TensorRow>& measured = pairs[i];
    if (!measured || !partner) continue;
    TensorRow& row = rows.emplace_back(*std::move(measured));
    const std::vector<const Surveyed*> own = stretch_to(subject, i, is_compared);
    const std::vector<const Surveyed*> other = stretch_to(reference, *partner, is_partner);
    row.fused = nodes_of(own);
    row.reference_name = reference.tensors[*partner].name;
    row.reference_nodes = nodes_of(other);
    const Surveyed& main = main_node(own);
    const Surveyed* original = reference_nodes.contains(main.node) ? nullptr : original_of(own, other);
    row.id.node = original != nullptr ? original->node : main.node;
    row.op = original != nullptr && main.main_op != "QuantizeLinear" ? original->main_op : main.main_op;
  }
  return rows;
}

std::vector<TensorRow> compare_tensors(const Side& subject, const Side& reference, const NamePairs& outputs,
                                       const ModelComparisonOptions& options) {
  Partners known(subject.survey.tensors.size());
  for (const auto& [name, other] : outputs) {
    const auto own = subject.survey.by_output.find(name);
    const auto partner = reference.survey.by_output.find(other);
    if (own != subject.survey.by_output.end() && partner != reference.survey.by_output.end())
      known[own->second] = partner->second;
  }
  Matches matches = match_tensors(subject.survey, reference.survey, std::move(known));
  std::optional<PeerTensors> peer;
  if (options.peer != nullptr) peer.emplace(*options.peer, reference.survey, matches.partners);
  const auto open_reference = [&]() -> std::unique_ptr<Reference> {
    return std::make_unique<PartnerReference>(subject, reference, matches.partners, peer ? &*peer : nullptr);
  };
  const WatchedRun run{*subject.run, options.control, &subject.survey};
  PairRows pairs = measure_pairs(run, matches, open_reference, options.with_metrics);
  return named_rows(std::move(pairs), matches.partners, subject.survey, reference.survey);
}

// Null if some node is to blame for an error that is past the budget.
const char* why_unexplained(const std::vector<TensorRow>& rows, size_t outputs, double max_error) {
  if (rows.empty()) return "no result of a node could be compared";
  const auto is_output_within = [&](const TensorRow& row) {
    return row.is_output && row.difference.error <= max_error;
  };
  if (static_cast<size_t>(std::ranges::count_if(rows, is_output_within)) >= outputs)
    return "node by node the two agree, so the error comes from how the reference is optimised";
  if (std::ranges::none_of(rows, [&](const TensorRow& row) { return row.differs(max_error); }))
    return "no node is to blame: the model magnifies the last bits of its sums, as rounding to codes can";
  return nullptr;
}

Side side_of(const ComparedModel& model, const RunControl& control) {
  const ModelRun& run = model.unfused ? model.unfused : model.run;
  return {model, &run, survey(run, control)};
}

}  // namespace

Comparison compare_models(const ComparedModel& subject, const ComparedModel& reference,
                          const ModelComparisonOptions& options) {
  Side own = side_of(subject, options.control);
  const Side other = side_of(reference, options.control);
  const NamedData got = subject.run(options.control);
  const NamedData expected = options.peer != nullptr ? options.peer->outputs : reference.run(options.control);
  const Outputs outputs{subject.outputs, got, own.survey};
  const Outputs wanted{reference.outputs, expected, other.survey};
  const NamePairs pairs = pair_outputs(outputs, wanted);
  if (pairs.empty()) throw invalid_argument("one of the two models has no output");

  Comparison comparison{.error = output_error(outputs, wanted, pairs), .is_of_two_models = true};
  comparison.notes = pairing_notes("output", subject.outputs, reference.outputs, pairs);
  const bool is_past_budget = comparison.error > options.max_error;
  if (is_past_budget && subject.unfused &&
      output_error({subject.outputs, own.survey.outputs, own.survey}, wanted, pairs) <= options.max_error) {
    comparison.notes.emplace_back("without fusion the error is within the budget, so the rows are of fused nodes");
    own.run = &subject.run;
    own.survey = survey(subject.run, options.control);
  }
  comparison.tensors = compare_tensors(own, other, pairs, options);
  if (const char* why =
          is_past_budget ? why_unexplained(comparison.tensors, pairs.size(), options.max_error) : nullptr) {
    comparison.is_explained = false;
    comparison.notes.emplace_back(why);
  }
  return comparison;
}

}  // namespace fractile
