#pragma once

#include <initializer_list>

#include "frontends/mindir/region.hpp"
#include "ops/composer.hpp"

namespace fractile::mindir {

class Call;

// An input or an attribute of a primitive. Each accessor throws if it is something else, and those that give C++ values
// also if only a run can tell it. Those with a parameter `absent` give that for None and for a missing one.
class Argument {
 public:
  Argument(const Call& call, Operand operand, std::string role)
      : call_(&call), operand_(std::move(operand)), role_(std::move(role)) {}

  explicit operator bool() const { return operand_.kind != Operand::Kind::kNone; }
  const Operand& operand() const { return operand_; }
  bool is(Operand::Kind kind) const { return operand_.kind == kind; }

  Value* tensor() const;  // A number gives one of rank 0, and a tuple of numbers one of rank 1.
  Value* tensor(DType dtype) const;
  Value* scalar(DType dtype) const;  // Of rank 0, from a number or a tensor of one element.
  Value* vector() const;             // Of rank 1 and int64, from one number, a tuple of them or a tensor.
  Value* packed(DType if_empty = DType::kInt64) const;  // A tuple as the value of an Operand of kind kPacked.
  std::vector<Argument> items() const;                  // Of a tuple, or of a tensor of rank 1. A number is one item.
  Values tensors() const;                               // The same as tensors.

  bool is_constant() const;
  int64_t integer() const;
  int64_t integer(int64_t absent) const { return *this ? integer() : absent; }
  bool flag(bool absent = false) const { return integer(absent ? 1 : 0) != 0; }
  float real() const;
  float real(float absent) const { return *this ? real() : absent; }
  std::vector<int64_t> integers() const;  // Empty if it is absent.
  DType dtype() const;
  DType dtype(DType absent) const { return *this ? dtype() : absent; }
  // An enumeration, given as a word in either case or as its position in `words`. The first word is the default.
  std::string_view word(std::initializer_list<std::string_view> words) const;
  bool is_channels_last() const;  // For a format.

  Error misfit(std::string_view expected) const;

 private:
  Tensor constant() const;

  const Call* call_;
  Operand operand_;
  std::string role_;
};

// One use of a primitive, on its way into the graph: its arguments, and the Composer's shorthand for adding nodes.
class Call : public Composer {
 public:
  // The operands are without their trailing monads. Without a node, it serves only to convert operands.
  Call(Builder& builder, Region& region, Budget& budget, const NodeProto* node = nullptr, Operands operands = {});

  size_t size() const { return operands_.size(); }
  const Operands& operands() const { return operands_; }
  Argument operator[](size_t input) const;
  Argument attribute(std::string_view name) const;
  // Newer primitives take as a trailing input what older ones keep as an attribute.
  Argument option(size_t input, std::string_view name) const {
    return input < size() ? (*this)[input] : attribute(name);
  }
  Argument argument(Operand operand) const { return {*this, std::move(operand), "an operand"}; }
  // What the file says of the result, if it does.
  const AttributeProto* result_type() const { return find_attribute(node_->attributes, "shape"); }
  std::string_view name() const { return node_->name; }

  Region& region() const { return region_; }
  // For a number of results or of steps that the file chooses. Throws if it is negative or past the limits.
  size_t counted(int64_t count) const;

  // The arguments as tensors of the one dtype that MindSpore computes them in.
  Values promoted(std::initializer_list<Argument> arguments) const;
  Value* shape(Value* x) const { return (*this)("Shape", {x}); }
  Value* rank(Value* x) const { return shape(shape(x)); }  // Of rank 1, like an extent.
  Value* filled(Value* shape, Value* element) const { return (*this)("Expand", {element, shape}); }
  // `x` with `values` in place of the elements that `select` takes from a tensor of its shape.
  Value* overwritten(Value* x, FunctionRef<Value*(Value*)> select, Value* values) const;

 private:
  using Composer::input;
  using Composer::refuse;

  Region& region_;
  Budget& budget_;
  const NodeProto* node_;
  Operands operands_;
};

// A constant or an attribute. `tensor` adds a tensor that it holds to the graph.
Operand operand_of(const AttributeProto& attribute, Graph& graph, FunctionRef<Value*(const TensorProto&)> tensor);

// For a primitive that only training uses, or that was exported in its mode for training.
Error training_graph(std::string_view evidence);

}  // namespace fractile::mindir
