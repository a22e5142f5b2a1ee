// Whatever is computed element by element from one 8-bit tensor has only 256 values, with all its roundings.
#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "ir/constants.hpp"
#include "ops/quant/codes.hpp"
#include "passes/edit.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

constexpr int64_t kCodes = 256;

bool is_byte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUInt8; }

struct Table {
  Value* source;
  Tensor values;  // For each of the source's codes, by its bits.
};

Table identity_of(Value* source) {
  const Tensor codes(source->dtype(), {kCodes});
  std::iota(static_cast<std::uint8_t*>(codes.data()), static_cast<std::uint8_t*>(codes.data()) + kCodes, 0);
  return {source, codes};
}

class Tables {
 public:
  // Null if the node's result is no function of one tensor of codes.
  const Table* tabulate(const Node& node) {
    // Chains start from a dequantiser, and arithmetic on plain integers is left as it is.
    const bool converts = node.op_if<QuantizeLinear>() != nullptr || node.op_if<Cast>() != nullptr;
    const bool starts = node.op_if<DequantizeLinear>() != nullptr;
    if (!starts && !converts && !node.has_form(Traits::Form::kElementwise)) return nullptr;
    const DType dtype = node.output()->dtype();
    if (node.op().traits().kind != Traits::Kind::kPlain ||
        !(is_float(dtype) || is_integer(dtype) || dtype == DType::kBool))
      return nullptr;
    Value* source = nullptr;
    std::vector<Tensor> operands;
    for (Value* input : node.inputs()) {
      if (input == nullptr || (input->fact.constant && input->fact.constant.size() == 1)) {
        operands.push_back(input != nullptr ? reshaped(input->fact.constant, {}) : Tensor());
        continue;
      }
      const auto known = tables_.find(input);
      const bool is_operand = operands.empty() || node.has_form(Traits::Form::kElementwise);
      if (!is_operand || (known == tables_.end() && !(starts && is_byte(input->dtype())))) return nullptr;
      const Table table = known != tables_.end() ? known->second : identity_of(input);
      if (source != nullptr && source != table.source) return nullptr;
      source = table.source;
      operands.push_back(table.values);
    }
    if (source == nullptr || source->shape() != node.output()->shape()) return nullptr;
    const Fact result{dtype, Dims{kCodes}};
    return &(tables_[node.output()] = {source, evaluate(node.op(), operands, {&result, 1})[0]});
  }

  void copy(const Table& table, const Value* to) { tables_.emplace(to, table); }

 private:
  std::unordered_map<const Value*, Table> tables_;
};

}  // namespace

void tabulate_codes(Graph& graph) {
  Tables tables;
  for_each_node(graph, [&](Node& node) {
    const Table* table = tables.tabulate(node);
    if (table == nullptr || !is_byte(node.output()->dtype())) return;
    Replacement replacement(graph, node);
    if (same_bits(table->values, identity_of(table->source).values)) return replacement.commit(table->source);
    Lookup lookup;
    lookup.table = table->values;
    Value* result = replacement.add(lookup, {table->source});
    tables.copy(*table, result);
    replacement.commit(result);
  });
}

}  // namespace fractile
