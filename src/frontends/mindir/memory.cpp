#include "frontends/mindir/memory.hpp"

#include <utility>

namespace fractile::mindir {

Operand Memory::allocate(Operand tensor) {
  tensor.buffer = buffers_.size();
  buffers_.push_back({tensor});
  return tensor;
}

void Memory::make_view(size_t buffer, View view) {
  size_t depth = 0;
  for (const View* earlier = &view; earlier != nullptr; earlier = this->view(earlier->base)) ++depth;
  if (depth > limits::kNesting) throw unsupported("views are nested more than {} deep", limits::kNesting);
  buffers_[buffer].viewed = buffers_[root(view.base)].contents.value;
  buffers_[buffer].view = std::move(view);
}

size_t Memory::root(size_t buffer) const {
  while (view(buffer) != nullptr) buffer = view(buffer)->base;
  return buffer;
}

Operand Memory::contents(size_t buffer) {
  const Buffer& held = buffers_[buffer];
  if (!held.view || held.viewed == buffers_[root(buffer)].contents.value) return held.contents;
  const Operand base = contents(held.view->base);
  if (base.kind != Operand::Kind::kTensor) return base;
  Operand selected = held.view->select(base);
  selected.buffer = buffer;
  return selected;
}

Operand Memory::current(const Operand& operand) {
  return with_values(operand, budget_, [&](const Operand& part) {
    return part.buffer != Operand::kNoBuffer ? contents(part.buffer) : part;
  });
}

void Memory::require_unchanged(const Operand& operand) const {
  if (changes_.empty()) return;
  budget_.spend(operand.items().size());
  for (const Operand& item : operand.items()) require_unchanged(item);
  if (operand.buffer == Operand::kNoBuffer) return;
  const Buffer& held = buffers_[root(operand.buffer)];
  if (view(operand.buffer) != nullptr ? held.contents.value != nullptr : held.contents.value == operand.value) return;
  throw unsupported(
      "it reads a tensor that node \"{}\" may overwrite under another name, and the file does not say which comes "
      "first; write `a = a + b` for `a += b`",
      held.last_writer);
}

void Memory::write(size_t root, const Operand& tensor, std::string_view node) {
  for (const size_t buffer : candidates(root)) {
    if (const std::string_view parameter = buffers_[buffer].parameter; !parameter.empty()) {
      throw unsupported(
          "it writes to the Parameter \"{}\", which MindSpore would keep for the next run, but a session keeps no "
          "state; make it an input and an output of the network",
          parameter);
    }
    const auto uncertain = [&] {
      return Operand::with_text(
          Operand::Kind::kUnusable,
          text("a tensor that node \"{}\" overwrites on some paths through a branch or a loop, under another name",
               node));
    };
    buffers_[buffer].last_writer = node;
    set(buffer, buffer == root ? tensor : uncertain());
  }
}

void Memory::set(size_t root, Operand contents) {
  if (contents.kind == Operand::Kind::kTensor) contents.buffer = root;
  changes_.emplace_back(root, std::exchange(buffers_[root].contents, std::move(contents)));
}

void Memory::may_be(size_t buffer, size_t other) {
  for (const size_t candidate : candidates(other)) {
    if (candidate == buffer) continue;
    buffers_[buffer].maybe_same.insert(candidate);
    buffers_[candidate].maybe_same.insert(buffer);
  }
}

std::set<size_t> Memory::candidates(size_t buffer) const {
  std::set<size_t> all = buffers_[root(buffer)].maybe_same;
  budget_.spend(all.size());
  all.insert(root(buffer));
  return all;
}

Memory::Changes Memory::go_back(const Mark& mark) {
  Changes changes;
  for (; changes_.size() > mark.first_change; changes_.pop_back()) {
    auto& [buffer, earlier] = changes_.back();
    if (buffer < mark.first_new_buffer) changes.try_emplace(buffer, buffers_[buffer].contents);
    buffers_[buffer].contents = std::move(earlier);
  }
  return changes;
}

void Memory::forget_from(size_t first_buffer) {
  for (; buffers_.size() > first_buffer; buffers_.pop_back()) {
    for (const size_t other : buffers_.back().maybe_same) buffers_[other].maybe_same.erase(buffers_.size() - 1);
  }
}

}  // namespace fractile::mindir
