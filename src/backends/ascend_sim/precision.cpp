#include "backends/ascend_sim/precision.hpp"

#include <map>
#include <set>

#include "backends/ascend_sim/units.hpp"
#include "base/spelling.hpp"

namespace fractile::ascend {
namespace {

struct ModeName {
  PrecisionMode mode;
  std::string_view name;
  std::string_view v2_name = name;
};

constexpr ModeName kModeNames[] = {
    {PrecisionMode::kForceFp16, "force_fp16", "fp16"},
    {PrecisionMode::kAllowFp32ToFp16, "allow_fp32_to_fp16"},
    {PrecisionMode::kAllowMixPrecision, "allow_mix_precision", "mixed_float16"},
    {PrecisionMode::kMustKeepOriginDtype, "must_keep_origin_dtype", "origin"},
    {PrecisionMode::kForceFp32, "force_fp32", "cube_fp16in_fp32out"},
};

// Takes the spellings of ATC's --precision_mode and --precision_mode_v2.
PrecisionMode parse_precision_mode(std::string_view name) {
  const auto spelling = [](std::string_view mode) {
    std::string word = plain_word(mode);
    for (size_t at = 0; (at = word.find("float")) != std::string::npos;) {
      word = word.substr(0, at) + "fp" + word.substr(at + 5);
    }
    return word;
  };
  std::vector<std::string_view> names;
  for (const ModeName& row : kModeNames) {
    if (spelling(name) == spelling(row.name) || spelling(name) == spelling(row.v2_name)) return row.mode;
    names.push_back(row.name);
  }
  throw invalid_argument("unknown precision mode \"{}\": expected one of {}", name, join(names));
}

Overflow parse_overflow_mode(std::string_view name) {
  if (same_word(name, "inf")) return Overflow::kInfinity;
  if (same_word(name, "saturate")) return Overflow::kSaturate;
  throw invalid_argument("unknown overflow mode \"{}\": expected inf or saturate", name);
}

// The sums of a quantised product pass float16's range until they are scaled, and a product of scales falls below it.
// This adds the nodes that carry either.
void add_dequantisation(const Value& sums, std::set<const Node*>& nodes) {
  for (const Use& use : sums.uses()) {
    if (use.node == nullptr) continue;
    const Node& reader = *use.node;
    const std::string_view op = reader.op().name();
    const bool scales = op == "Mul" || op == "Div";
    const bool carries = op == "Cast" || op == "Add" || op == "Sub" || reader.op().traits().kind == Traits::Kind::kView;
    if (!(scales || carries) || !nodes.insert(&reader).second) continue;
    if (carries) {
      for (const Value* output : reader.outputs()) add_dequantisation(*output, nodes);
      continue;
    }
    for (const Value* factor : reader.inputs()) nodes.insert(factor->producer());
    for (const Use& next : reader.output()->uses()) {
      if (next.node != nullptr && next.node->op().name() == "Mul") nodes.insert(next.node);
    }
  }
}

// A name in MindSpore's style, such as Default/block-Block/Square-op0, ends in the type that its users know the node
// by.
std::string_view type_in(std::string_view name) {
  name.remove_prefix(name.rfind('/') + 1);
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  constexpr std::string_view kSuffix = "-op";
  return stem.ends_with(kSuffix) ? stem.substr(0, stem.size() - kSuffix.size()) : "";
}

class Assigner {
 public:
  explicit Assigner(const Options& options) : options_(options) {
    for (const std::string& entry : options.keep_dtype) unmatched_[key_of(entry)] = entry;
    listed_ = unmatched_;
  }

  void assign(Graph& graph) {
    std::set<const Node*> dequantising;
    for (const Node& node : graph.nodes()) {
      const std::string_view op = node.op().name();
      if (op == "MatMulInteger" || op == "ConvInteger") add_dequantisation(*node.output(), dequantising);
    }
    for (Node& node : graph.nodes()) {
      if (rounds_operands(node.precision)) {
        throw unsupported("{}: target ascend-sim computes in float16 and float32 only", describe(node));
      }
      node.rounds_results = runs_in_half(node, is_kept(node) || dequantising.contains(&node));
      node.precision = node.rounds_results ? Precision::kFloat16 : Precision::kFloat32;
      for (const auto& subgraph : node.subgraphs) assign(*subgraph);
    }
  }

  void require_all_matched() const {
    if (!unmatched_.empty())
      throw invalid_argument("keep_dtype lists \"{}\", which matches no node that runs", unmatched_.begin()->second);
  }

 private:
  // A type may be written in any letter case, but a node's name may not.
  static std::string key_of(const std::string& entry) {
    return plain_word(entry).starts_with("optype::") ? plain_word(entry) : as_text(entry);
  }

  bool is_kept(const Node& node) {
    const auto match = [&](const std::string& entry) {
      unmatched_.erase(key_of(entry));
      return listed_.contains(key_of(entry));
    };
    bool kept = match(text("OpType::{}", node.op().name()));
    for (const std::string& name : node.origins) {
      const auto asked = options_.recipe.nodes.find(as_text(name));
      if (const std::string_view type = type_in(name); !type.empty()) kept |= match(text("OpType::{}", type));
      kept |= match(name) || (asked != options_.recipe.nodes.end() && asked->second == Precision::kFloat32);
    }
    return kept;
  }

  bool runs_in_half(const Node& node, bool kept) const {
    const Unit unit = unit_of(node);
    const DType dtype = float_dtype(node);
    if (dtype == DType::kFloat16) return true;
    if (dtype != DType::kFloat32 || kept || unit == Unit::kAicpu || unit == Unit::kCast) return false;
    const PrecisionMode mode = node.precision == Precision::kFloat16 ? PrecisionMode::kForceFp16 : options_.mode;
    if (mode == PrecisionMode::kMustKeepOriginDtype) return false;
    if (unit == Unit::kCube) return true;
    if (mode == PrecisionMode::kForceFp16) return unit == Unit::kVector || follows_half(node);
    // CANN's own black list is not published, so the range of an operator's results stands in for it.
    return mode == PrecisionMode::kAllowMixPrecision && !node.op().traits().has_wide_range && follows_half(node);
  }

  // Whether it has float operands that are computed, and all of them arrive in float16.
  static bool follows_half(const Node& node) {
    bool has_any = false;
    for (const Value* input : node.inputs()) {
      if (input == nullptr || input->fact.is_constant() || !is_float(input->dtype())) continue;
      const Node* producer = input->producer();
      if (producer == nullptr || producer->precision != Precision::kFloat16) return false;
      has_any = true;
    }
    return has_any;
  }

  const Options& options_;
  // The entries of keep_dtype, by key.
  std::map<std::string, std::string> listed_;
  std::map<std::string, std::string> unmatched_;
};

}  // namespace

Options parse_options(const SessionOptions& given, const Recipe& recipe) {
  Options options{.keep_dtype = given.keep_dtype, .recipe = recipe};
  if (!given.precision_mode.empty()) options.mode = parse_precision_mode(given.precision_mode);
  if (!given.overflow_mode.empty()) options.overflow = parse_overflow_mode(given.overflow_mode);
  return options;
}

void assign_precision(Graph& graph, const Options& options) {
  Assigner assigner(options);
  assigner.assign(graph);
  assigner.require_all_matched();
}

}  // namespace fractile::ascend
