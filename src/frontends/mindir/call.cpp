#include "frontends/mindir/call.hpp"

#include <algorithm>
#include <array>

#include "base/spelling.hpp"
#include "frontends/mindir/tensors.hpp"
#include "ir/constants.hpp"

namespace fractile::mindir {
namespace {

using Kind = Operand::Kind;

const Values kNoInputs;

// MindSpore's TypeId, by which an option names a dtype.
constexpr std::array<std::pair<int64_t, DType>, 13> kTypeIds{{
    {30, DType::kBool},
    {32, DType::kInt8},
    {33, DType::kInt16},
    {34, DType::kInt32},
    {35, DType::kInt64},
    {37, DType::kUInt8},
    {38, DType::kUInt16},
    {39, DType::kUInt32},
    {40, DType::kUInt64},
    {42, DType::kFloat16},
    {43, DType::kFloat32},
    {44, DType::kFloat64},
    {45, DType::kBFloat16},
}};

int category(DType dtype) { return is_float(dtype) ? 2 : is_integer(dtype) ? 1 : 0; }

DType common_dtype(DType a, DType b) {
  if (a == b || category(a) != category(b)) return category(a) >= category(b) ? a : b;
  if (bit_width(a) < bit_width(b)) std::swap(a, b);
  if (is_float(a)) return bit_width(a) > bit_width(b) ? a : DType::kFloat32;
  if (is_signed_integer(a) == is_signed_integer(b) || (is_signed_integer(a) && bit_width(a) > bit_width(b))) return a;
  return bit_width(a) == 8 ? DType::kInt16 : bit_width(a) == 16 ? DType::kInt32 : DType::kInt64;
}

}  // namespace

Error Argument::misfit(std::string_view expected) const {
  if (is(Kind::kUnusable)) return unsupported("{} is {}", role_, operand_);
  return invalid_model("{} must be {}, but is {}", role_, expected, operand_);
}

Value* Argument::tensor() const {
  Value* value = nullptr;
  if (is(Kind::kTensor) || is(Kind::kScalar)) value = call_->region().value_of(operand_);
  if (operand_.is_sequence()) value = packed();
  return value != nullptr && value->fact.is_tensor() ? value : throw misfit("a tensor or a number");
}

Value* Argument::tensor(DType dtype) const { return call_->cast(tensor(), dtype); }

Value* Argument::scalar(DType dtype) const {
  Value* value = tensor(dtype);
  return value->fact.shape && value->rank() == 0 ? value : call_->reshape(value, {});
}

Value* Argument::vector() const {
  Value* value = tensor(DType::kInt64);
  return value->fact.shape && value->rank() == 1 ? value : call_->reshape(value, {-1});
}

Value* Argument::packed(DType if_empty) const {
  if (is(Kind::kPacked)) return call_->region().value_of(operand_);
  if (!is(Kind::kTuple)) throw misfit("a tuple");
  const std::vector<Argument> all = items();
  if (all.empty()) return call_->builder().constant(zeros(if_empty, {0}));
  if (std::ranges::all_of(all, [](const Argument& item) { return item.is(Kind::kTensor); }))
    return (*call_)("SequenceConstruct", tensors());
  DType dtype = DType::kBool;
  for (const Argument& item : all) {
    if (!item.is(Kind::kScalar) && !item.is(Kind::kTensor)) throw item.misfit("a number");
    dtype = common_dtype(dtype, item.operand_.value->dtype());
  }
  Values parts;
  for (const Argument& item : all) parts.push_back(call_->unsqueeze(item.scalar(dtype), {0}));
  return call_->concat(parts, 0);
}

std::vector<Argument> Argument::items() const {
  if (is(Kind::kScalar)) return {*this};
  std::vector<Argument> all;
  const auto add = [&](Operand item) {
    all.emplace_back(*call_, std::move(item), text("item {} of {}", all.size(), role_));
  };
  if (is(Kind::kTuple)) {
    all.reserve(call_->counted(std::ssize(operand_.items())));
    for (const Operand& item : operand_.items()) add(item);
    return all;
  }
  if (!is(Kind::kTensor) && !is(Kind::kPacked)) throw misfit("a tuple");
  Value* whole = call_->region().value_of(operand_);
  if (whole->rank() == 0) return {*this};
  if (whole->rank() != 1) throw misfit("a tuple");
  for (const size_t count = call_->counted(whole->shape()[0].value()); all.size() < count;)
    add(Operand::scalar((*call_)("Gather", {whole, call_->integer(std::ssize(all))})));
  return all;
}

Values Argument::tensors() const {
  Values values;
  for (const Argument& item : items()) values.push_back(item.tensor());
  return values;
}

bool Argument::is_constant() const { return tensor()->fact.is_constant(); }

Tensor Argument::constant() const {
  const Value* value = tensor();
  if (!value->fact.is_constant()) throw unsupported("{} must be a constant, but only a run gives it", role_);
  call_->counted(product(value->shape()).value());
  return materialize(*value);
}

int64_t Argument::integer() const {
  const std::vector<int64_t> values = integers();
  return values.size() == 1 ? values[0] : throw misfit("one integer");
}

float Argument::real() const {
  const Tensor values = constant();
  return values.size() == 1 ? to_vector<float>(values)[0] : throw misfit("one number");
}

std::vector<int64_t> Argument::integers() const {
  if (!*this) return {};
  const Tensor values = constant();
  return is_float(values.dtype()) ? throw misfit("made of integers") : to_vector<int64_t>(values);
}

DType Argument::dtype() const {
  if (is(Kind::kText)) return parse_dtype(operand_.text);
  const int64_t id = integer();
  const auto* found = std::ranges::find(kTypeIds, id, &std::pair<int64_t, DType>::first);
  return found != kTypeIds.end() ? found->second : throw unsupported("dtype number {} is not supported", id);
}

std::string_view Argument::word(std::initializer_list<std::string_view> words) const {
  const auto is_given = [&](std::string_view word) { return same_word(word, operand_.text); };
  const int64_t position = is(Kind::kText) ? std::ranges::find_if(words, is_given) - words.begin() : integer(0);
  if (position >= 0 && position < std::ssize(words)) return words.begin()[position];
  throw unsupported("{} is {}, but must be one of {}", role_,
                    is(Kind::kText) ? to_string(operand_) : std::to_string(position), join(words));
}

bool Argument::is_channels_last() const {
  if (is(Kind::kText)) return word({"NCHW", "NHWC", "NCDHW", "NDHWC"}).ends_with('C');
  constexpr int64_t kNcdhw = 14;
  return integer(0) != kNcdhw && word({"NCHW", "NHWC"}) == "NHWC";
}

Call::Call(Builder& builder, Region& region, Budget& budget, const NodeProto* node, Operands operands)
    : Composer(builder, kNoInputs), region_(region), budget_(budget), node_(node), operands_(std::move(operands)) {}

Argument Call::operator[](size_t input) const {
  return {*this, input < size() ? operands_[input] : Operand(), text("input {}", input)};
}

Argument Call::attribute(std::string_view name) const {
  const AttributeProto* found = find_attribute(node_->primitive->attributes, name);
  const auto copied = [&](const TensorProto& tensor) {
    const Blob data = blob_of(std::string(tensor.raw_data.value_or("")));
    require_stored_bytes(dtype_of(tensor), tensor.dims, data);
    return builder().constant(tensor_in(data, dtype_of(tensor), tensor.dims));
  };
  return {*this, found != nullptr ? operand_of(*found, region_.graph(), copied) : Operand(),
          text("attribute \"{}\"", name)};
}

size_t Call::counted(int64_t count) const {
  return count >= 0 ? budget_.spend(count) : throw invalid_model("a count is {}", count);
}

// A number of Python's takes the dtype of the tensors beside it, unless they could not hold its kind.
Values Call::promoted(std::initializer_list<Argument> arguments) const {
  Values values;
  std::optional<DType> of_tensors;
  DType of_numbers = DType::kBool;
  for (const Argument& argument : arguments) {
    const DType dtype = values.emplace_back(argument.tensor())->dtype();
    if (argument.is(Kind::kScalar))
      of_numbers = common_dtype(of_numbers, dtype);
    else
      of_tensors = common_dtype(of_tensors.value_or(dtype), dtype);
  }
  DType dtype = of_tensors.value_or(of_numbers);
  if (category(of_numbers) > category(dtype)) dtype = is_float(of_numbers) ? DType::kFloat32 : DType::kInt64;
  for (Value*& value : values) value = cast(value, dtype);
  return values;
}

// The selection is applied to the numbers of the elements, which tells where each value belongs.
Value* Call::overwritten(Value* x, FunctionRef<Value*(Value*)> select, Value* values) const {
  Value* flat = reshape(x, {-1});
  Value* chosen = select(reshape_to(positions(flat, 0), {shape(x)}));
  values = reshape(filled(shape(chosen), cast(values, x->dtype())), {-1});
  return reshape_to((*this)("ScatterElements", {flat, reshape(chosen, {-1}), values}), {shape(x)});
}

Operand operand_of(const AttributeProto& attribute, Graph& graph, FunctionRef<Value*(const TensorProto&)> tensor) {
  if (attribute.is_tuple()) {
    Operands items;
    for (const AttributeProto& item : attribute.values) items.push_back(operand_of(item, graph, tensor));
    return items;
  }
  if (attribute.type == AttributeProto::kNone) return {};
  if (attribute.type == AttributeProto::kMemoryMonad || attribute.type == AttributeProto::kIoMonad) return Kind::kMonad;
  if (attribute.tensors.size() == 1) {
    // A dtype is written as a tensor without contents.
    const TensorProto& only = attribute.tensors[0];
    if (only.raw_data || only.external || std::ranges::count(only.dims, 0) > 0) return tensor(only);
    return Operand::with_text(Kind::kText, to_string(dtype_of(only)));
  }
  const DType dtype = attribute.type < AttributeProto::kTensor
                          ? dtype_from_onnx(attribute.type).value_or(DType::kUndefined)
                          : DType::kUndefined;
  if (dtype == DType::kUndefined)
    return Operand::with_text(Kind::kUnusable, text("a constant of type {}, which is not supported", attribute.type));
  if (dtype == DType::kString) return Operand::with_text(Kind::kText, std::string(attribute.string.value_or("")));
  return Operand::scalar(graph.add_constant(is_float(dtype)
                                                ? make_tensor<double>({}, {attribute.real.value_or(0)}, dtype)
                                                : make_tensor<int64_t>({}, {attribute.integer.value_or(0)}, dtype)));
}

Error training_graph(std::string_view evidence) {
  return unsupported("it is a training graph: {}. Export the network alone, after set_train(False)", evidence);
}

}  // namespace fractile::mindir
