#include <algorithm>

#include "frontends/mindir/merger.hpp"
#include "ops/control/control_flow.hpp"

namespace fractile::mindir {

using Kind = Operand::Kind;

// Imports the functions of a component as one Loop, whose iterations start at the function that the entry jumps to.
//
// MindSpore passes that function all that the loop reads, weights included. So this first assumes that nothing changes,
// and imports the body again for as long as it finds more that does. Only that is carried.
class Importer::LoopImporter {
 public:
  LoopImporter(Importer& importer, const Jump& entry, Functions functions)
      : importer_(importer), memory_(importer.memory_), entry_(entry), start_(memory_.current(entry.arguments)) {
    functions.erase(entry.target);
    order_ = importer.tail_calls_.order(importer.tail_calls_.targets(*entry.target), &functions, importer.budget_);
  }

  Jumps run() {
    std::optional<Jumps> exits;
    while (!exits) exits = attempt();
    return *std::move(exits);
  }

 private:
  // A value that changes from one iteration to the next.
  struct Carried {
    Operand initial;
    Fact type;
    unsigned open_axes = 0;
    std::set<size_t> earlier_buffers;  // Of an argument: what it may be, besides the other arguments
    std::set<size_t> twins;            // at these positions.
    Operand input;                     // In the body.
    Operand next;
  };

  Jumps iterate(const Operand& arguments) {
    return importer_.advance(importer_.evaluate(*entry_.target, arguments), order_, false);
  }

  Operands values_in(const Operand& operand) {
    Operands values;
    with_values(operand, importer_.budget_, [&](const Operand& part) { return values.emplace_back(part); });
    return values;
  }

  // Gives nothing if it has learnt something about the loop.
  std::optional<Jumps> attempt() {
    Captures captures{*importer_.region_};
    Region body(captures);
    memory_.forget_from(first_own_buffer_);
    const Memory::Mark mark = memory_.mark();
    Jumps jumps;
    {
      const Nested inside(importer_, body);
      jumps = iterate(enter(body));
      for (Jump& jump : jumps) jump.arguments = memory_.current(jump.arguments);
    }
    const Memory::Changes changes = memory_.go_back(mark);
    const auto again = std::ranges::find(jumps, entry_.target, &Jump::target);
    // Constants decide that there is no second iteration.
    if (again == jumps.end()) {
      memory_.forget_from(first_own_buffer_);
      return iterate(start_);
    }

    Merger merger(importer_, {&body}, mark, entry_.name);
    has_learnt_ = false;
    const Operand next = conform(again->arguments, merger, body);
    if (has_learnt_) return std::nullopt;
    learn_arguments(values_in(next));
    learn_changes(changes);
    if (has_learnt_) return std::nullopt;

    Builder builder = importer_.builder_for(entry_.name);
    const Operand proceeds =
        jumps.size() > 1 ? again->condition : importer_.region_->own(Kind::kScalar, builder.scalar(1, DType::kBool));
    jumps.erase(again);
    merger.add_output({&proceeds});
    for (const Carried* carried : all_carried()) merger.add_output({&carried->next});
    for (Jump& exit : jumps) {
      exit.arguments = merger.merge({&exit.arguments});
      exit.condition = jumps.size() > 1 ? merger.merge({&exit.condition}) : Operand();
    }
    if (learn_exit_types(body.graph())) return std::nullopt;

    const Values outputs = add_node(builder, body, captures);
    size_t position = 1;
    for (const auto& [buffer, carried] : buffers_)
      memory_.set(buffer, importer_.region_->own(Kind::kTensor, outputs[position++]));
    for (Jump& exit : jumps) {
      exit.arguments = merger.resolve(exit.arguments, outputs);
      exit.condition = merger.resolve(exit.condition, outputs);
    }
    return jumps;
  }

  std::vector<Carried*> all_carried() {
    std::vector<Carried*> all;
    for (auto* group : {&buffers_, &arguments_}) {
      for (auto& [key, carried] : *group) all.push_back(&carried);
    }
    return all;
  }

  // Adds the body's inputs, and gives the arguments of an iteration.
  Operand enter(Region& body) {
    Graph& graph = body.graph();
    graph.add_input("", kIteration);
    graph.add_input("", kCondition);
    for (Carried* carried : all_carried())
      carried->input = body.own(carried->initial.kind, graph.add_input("", carried->type));
    for (const Fact& type : exit_types_) graph.add_input("", type);
    for (const auto& [buffer, carried] : buffers_) memory_.set(buffer, carried.input);
    for (auto& [position, carried] : arguments_) {
      if (carried.input.kind != Kind::kTensor) continue;
      carried.input = memory_.allocate(carried.input);
      for (const size_t buffer : carried.earlier_buffers) memory_.may_be(carried.input.buffer, buffer);
      for (const size_t twin : carried.twins) memory_.may_be(carried.input.buffer, arguments_.at(twin).input.buffer);
    }
    size_t position = 0;
    return with_values(start_, importer_.budget_, [&](Operand part) {
      const auto found = arguments_.find(position++);
      if (found == arguments_.end()) return part.kind == Kind::kTensor ? memory_.contents(part.buffer) : part;
      part.value = found->second.input.value;
      part.graph = &graph;
      part.buffer = found->second.input.buffer;
      return part;
    });
  }

  bool is_alike(const Operand& a, const Operand& b) {
    importer_.budget_.spend(1);
    return is_same_form(a, b) &&
           std::ranges::equal(a.items(), b.items(), [&](const Operand& x, const Operand& y) { return is_alike(x, y); });
  }

  // The next arguments in the form of the first, which is loosened if they do not fit it.
  Operand conform(const Operand& arguments, Merger& merger, Region& body) {
    if (arguments.items().size() != start_.items().size())
      throw invalid_model("function \"{}\" is given different numbers of arguments", entry_.target->name);
    Operands first(start_.items().begin(), start_.items().end());
    Operands next(arguments.items().begin(), arguments.items().end());
    for (size_t i = 0; i < first.size(); ++i) {
      if (first[i].kind == Kind::kUnusable || is_alike(first[i], next[i])) {
        if (first[i].kind == Kind::kUnusable) next[i] = first[i];
      } else if (first[i].kind == Kind::kPacked && next[i].is_sequence()) {
        next[i] = merger.packed(body, next[i], first[i]);
      } else {
        first[i] =
            first[i].is_sequence() && next[i].is_sequence() ? merger.packed(*importer_.region_, first[i], next[i])
            : next[i].kind == Kind::kUnusable
                ? next[i]
                : Operand::with_text(Kind::kUnusable,
                                     text("{} when loop \"{}\" starts, and later {}", first[i], entry_.name, next[i]));
        has_learnt_ = true;
      }
    }
    if (has_learnt_) {
      start_ = first;
      arguments_.clear();
    }
    return next;
  }

  void learn(std::map<size_t, Carried>& group, size_t key, const Operand& initial, const Operand& next) {
    const auto [entry, is_new] = group.try_emplace(key, Carried{initial, initial.value->fact.type()});
    Carried& carried = entry->second;
    carried.next = next;
    try {
      has_learnt_ |= widen(carried.type, next.value->fact, carried.open_axes) || is_new;
    } catch (const Error& error) {
      throw within(text("loop \"{}\"", entry_.name), error);
    }
  }

  void learn_arguments(const Operands& next) {
    const Operands first = values_in(start_);
    std::map<size_t, size_t> first_user;  // Of each of the body's buffers, among the arguments.
    for (size_t i = 0; i < first.size(); ++i) {
      const bool is_tensor = first[i].kind == Kind::kTensor;
      const bool stays = is_tensor ? next[i].buffer == first[i].buffer : next[i].value == first[i].value;
      if (stays && !arguments_.contains(i)) continue;
      learn(arguments_, i, first[i], next[i]);
      if (!is_tensor) continue;
      Carried& carried = arguments_.at(i);
      has_learnt_ |= carried.earlier_buffers.insert(memory_.root(first[i].buffer)).second;
      for (const size_t buffer : memory_.candidates(next[i].buffer)) {
        if (buffer < first_own_buffer_)
          has_learnt_ |= carried.earlier_buffers.insert(buffer).second;
        else if (const size_t twin = first_user.try_emplace(buffer, i).first->second; twin != i)
          has_learnt_ |= carried.twins.insert(twin).second;
      }
    }
  }

  void learn_changes(const Memory::Changes& changes) {
    for (const auto& [buffer, contents] : changes) {
      const Operand initial = memory_.contents(buffer);
      if (initial.kind != Kind::kTensor) continue;
      if (contents.kind == Kind::kTensor) {
        learn(buffers_, buffer, initial, contents);
      } else {
        memory_.set(buffer, contents);
        buffers_.erase(buffer);
        has_learnt_ = true;
      }
    }
  }

  // What the exits take along is carried too, though no iteration reads it.
  bool learn_exit_types(const Graph& body) {
    std::vector<Fact> types;
    for (size_t i = 1 + buffers_.size() + arguments_.size(); i < body.outputs().size(); ++i)
      types.push_back(body.outputs()[i].value->fact.type());
    const bool is_new = types.size() != exit_types_.size();
    if (is_new) exit_types_ = std::move(types);
    return is_new;
  }

  // Gives its results at the positions of the body's outputs, the first of which is the condition.
  Values add_node(Builder& builder, Region& body, const Captures& captures) {
    Values inputs{nullptr, nullptr};
    for (const Carried* carried : all_carried()) inputs.push_back(importer_.region_->value_of(carried->initial));
    for (const Fact& type : exit_types_) inputs.push_back(filler(builder, type));
    auto loop = std::make_shared<Loop>();
    loop->carried_count = std::ssize(inputs) - 2;
    loop->iteration = kIteration;
    loop->condition = kCondition;
    if (loop->carried_count == 0) return {};
    inputs.insert(inputs.end(), captures.values.begin(), captures.values.end());
    std::vector<std::unique_ptr<Graph>> subgraphs;
    subgraphs.push_back(body.finish());
    Values outputs = builder.add_with_subgraphs(loop, inputs, loop->carried_count, std::move(subgraphs));
    outputs.insert(outputs.begin(), nullptr);
    return outputs;
  }

  static inline const Fact kIteration{DType::kInt64, Dims()};
  static inline const Fact kCondition{DType::kBool, Dims()};

  Importer& importer_;
  Memory& memory_;
  const Jump& entry_;
  Order order_;
  Operand start_;                        // The arguments of the first iteration.
  std::map<size_t, Carried> arguments_;  // By their position among the values in those.
  std::map<size_t, Carried> buffers_;    // Those from before the loop that it writes to.
  std::vector<Fact> exit_types_;
  size_t first_own_buffer_ = memory_.mark().first_new_buffer;  // From here on, they are the latest attempt's.
  bool has_learnt_ = false;
};

Jumps Importer::loop(const Jump& entry, const Component& component) {
  const Nested nested(*this, *region_);
  return LoopImporter(*this, entry, component.functions).run();
}

}  // namespace fractile::mindir
