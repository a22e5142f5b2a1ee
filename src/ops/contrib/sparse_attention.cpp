// Phi-3-small's attention, as GroupQueryAttention with a bias that hides whole blocks of keys.
#include <cmath>

#include "ops/composer.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

// A layout is a sparse matrix, in compressed rows, of the blocks that each block of queries sees. Heads take the
// layouts in turn.
struct SparseAttention : Composite<"com.microsoft.SparseAttention", 1, 11, 3> {
  enum Input : size_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kRowStarts,
    kColumns,
    kTotal,
    kLengths,
    kCos,
    kSin
  };
  int64_t num_heads = 0;
  int64_t kv_num_heads = 0;
  int64_t sparse_block_size = 0;
  int64_t do_rotary = 0;
  int64_t rotary_interleaved = 0;
  float scale = 0;

  void attributes(AttributeVisitor& visit) override {
    visit.required("num_heads", num_heads);
    visit.required("kv_num_heads", kv_num_heads);
    visit.required("sparse_block_size", sparse_block_size);
    visit("do_rotary", do_rotary);
    visit("rotary_interleaved", rotary_interleaved);
    visit("scale", scale);
  }

  // Which blocks are seen, as bool [layouts, rows + 1, columns]. The last row takes the entries that are only padding.
  static Value* dense_layouts(const Composer& make) {
    Value* starts = make.cast(make.input(kRowStarts, 2), DType::kInt64);
    Value* columns = make("Max", {make.cast(make.input(kColumns, 2), DType::kInt64), make.integer(0)});
    Value* layouts = make.extent(starts, 0);
    Value* ends = make.slice(starts, 1, 1, limits::kTensorBytes);
    const auto filled = [&](int64_t value, Value* width) {
      return make("Expand", {make.integer(value), make.concat({layouts, width}, 0)});
    };
    Value* blocks = make.extent(ends, 1);
    Value* entries = make.extent(columns, 1);
    // An entry's row is the number of rows that have ended by then.
    Value* endings = make("ScatterElements", {filled(0, make.plus(entries, make.integer(1))), ends, filled(1, blocks)},
                          {{"axis", 1}, {"reduction", "add"}});
    Value* rows = make.slice(make("CumSum", {endings, make.integer(1)}), 1, 0, -1);
    Value* table = make("ScatterElements",
                        {make.cast(filled(0, make("Mul", {make.extent(starts, 1), blocks})), DType::kBool),
                         make.plus(make("Mul", {rows, blocks}), columns), make.cast(filled(1, entries), DType::kBool)},
                        {{"axis", 1}});
    return make.reshape_to(table, {make.extents(starts, 0, 2), blocks});
  }

  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    const Composer make(builder, inputs);
    for (size_t input = kPastKey; input <= kLengths; ++input) {
      if (make.input(input) == nullptr) throw invalid_model("input {} is required", input);
    }
    if (sparse_block_size < 1) throw invalid_model("attribute \"sparse_block_size\" must be positive");
    Value* query = make.input(kQuery, 3);
    const auto count_to = [&](Value* end) { return make("Range", {make.integer(0), end, make.integer(1)}); };
    const auto block_of = [&](Value* positions) { return make("Div", {positions, make.integer(sparse_block_size)}); };
    const auto pick = [&](Value* x, Value* indices, int axis) {
      return make("Gather", {x, indices}, {{"axis", axis}});
    };
    Value* lengths = make.cast(make.input(kLengths, 1), DType::kInt64);
    Value* held = make("Max", {make("Sub", {lengths, make.extent(query, 1)}), make.integer(0)});
    Value* queries = make.plus(make.unsqueeze(held, {1}), make.positions(query, 1));
    Value* keys = count_to(make.cast(make.reshape(inputs[kTotal], {}), DType::kInt64));
    Value* layouts = dense_layouts(make);
    Value* seen = pick(layouts, block_of(queries), 1);
    seen = pick(seen, make("Mod", {count_to(make.integer(num_heads)), make.extent(layouts, 0)}), 0);
    Value* bias = make("Where", {make.transpose(seen, {1, 0, 2, 3}), make.like(query, 0), make.like(query, -HUGE_VAL)});
    Values operands(inputs.begin(), inputs.begin() + kRowStarts);
    operands.insert(operands.end(), {make("Sub", {lengths, make.integer(1)}), inputs[kTotal], make.input(kCos),
                                     make.input(kSin), nullptr, pick(bias, block_of(keys), 3)});
    return builder.add_multi("com.microsoft.GroupQueryAttention", operands,
                             {{"num_heads", num_heads},
                              {"kv_num_heads", kv_num_heads},
                              {"do_rotary", do_rotary},
                              {"rotary_interleaved", rotary_interleaved},
                              {"scale", scale}},
                             output_count);
  }
};

}  // namespace

void register_sparse_attention_ops(OpRegistry& registry) { registry.add<SparseAttention>(); }

}  // namespace fractile
