#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>

#include "frontends/mindir/operand.hpp"

namespace fractile::mindir {

// The graph has values that never change, while MindSpore's tensors are buffers that in-place primitives write to.
// This follows which value each buffer holds as the nodes are imported.
class Memory {
 public:
  // Some of the elements of another buffer.
  struct View {
    size_t base;
    std::function<Operand(const Operand& base)> select;  // Adds the nodes that take them from a tensor like the base.
  };
  // A moment, to go back to once a branch or a loop's body has been imported.
  struct Mark {
    size_t first_new_buffer;
    size_t first_change;
  };
  using Changes = std::map<size_t, Operand>;  // By buffer.

  explicit Memory(Budget& budget) : budget_(budget) {}

  // The tensor in a buffer of its own.
  Operand allocate(Operand tensor);
  void make_view(size_t buffer, View view);
  // Null unless the buffer is one.
  const View* view(size_t buffer) const { return buffers_[buffer].view ? &*buffers_[buffer].view : nullptr; }
  // The buffer that holds its elements: itself, unless it is a view.
  size_t root(size_t buffer) const;

  Operand contents(size_t buffer);
  // The operand with what the buffers of its tensors hold now.
  Operand current(const Operand& operand);
  // For a read that no Load orders. If a write has come before it in the file, nothing says which the source had first.
  void require_unchanged(const Operand& operand) const;
  // A write of the model's. What may be the same memory becomes unusable.
  void write(size_t root, const Operand& tensor, std::string_view node);
  // Says where the contents of a buffer now are, after they have passed through an If or a Loop.
  void set(size_t root, Operand contents);

  // Notes that a run may find `buffer` to be `other`.
  void may_be(size_t buffer, size_t other);
  // The buffers that it may be, itself among them.
  std::set<size_t> candidates(size_t buffer) const;

  // A Parameter keeps its contents between MindSpore's runs, and a session's runs are independent. So writing to one is
  // refused, unless nothing can see its earlier contents.
  void protect(size_t root, std::string_view parameter) { buffers_[root].parameter = parameter; }

  Mark mark() const { return {buffers_.size(), changes_.size()}; }
  // Gives what the buffers that existed then have been changed to.
  Changes go_back(const Mark& mark);
  // Drops the buffers of an import that was given up, once go_back() has undone it. Else aliases would pile up.
  void forget_from(size_t first_buffer);

 private:
  struct Buffer {
    Operand contents;
    std::optional<View> view;
    const Value* viewed = nullptr;  // What the base held when the view's contents were taken.
    std::set<size_t> maybe_same;
    std::string_view parameter;
    std::string_view last_writer;
  };

  Budget& budget_;
  std::deque<Buffer> buffers_;
  std::vector<std::pair<size_t, Operand>> changes_;  // Each with the earlier contents.
};

}  // namespace fractile::mindir
