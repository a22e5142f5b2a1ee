#pragma once

#include <functional>
#include <map>
#include <string>

#include "ir/op.hpp"

namespace fractile {

// Operators by name.
class OpRegistry {
 public:
  using Factory = std::function<std::shared_ptr<Op>()>;

  // Throws if the name is taken.
  void add(std::string_view name, Factory factory);
  template <class... Ops>
  void add() {
    (add_function(Ops::kName, []() -> Op* { return new Ops; }), ...);
  }
  // For one of the operators that share a type, under the name that it gives.
  template <class T>
  void add_prototype(const T& op) {
    add(op.name(), [op] { return std::make_shared<T>(op); });
  }

  bool contains(std::string_view name) const { return factories_.contains(name); }
  // Those of the operator before any attribute is set. A name that is unknown has the default ones.
  Traits traits(std::string_view name) const;
  // Throws for an unknown operator or attribute.
  OpPtr create(std::string_view name, Attributes attributes = {}) const;

 private:
  void add_function(std::string_view name, Op* (*construct)());

  std::map<std::string, Factory, std::less<>> factories_;
};

// Every operator that Fractile has, without plugins.
const OpRegistry& builtin_ops();

}  // namespace fractile
