#include "frontends/mindir/merger.hpp"

#include <algorithm>

namespace fractile::mindir {

using Kind = Operand::Kind;

Operand Importer::Merger::merge(const Parts& parts) {
  importer_.budget_.spend(1);
  Parts given = parts;
  std::erase(given, nullptr);
  const Operand& first = *given.front();
  if (!is_same_form(first, *given.back())) {
    if (first.is_sequence() && given.back()->is_sequence()) return merge_packed(parts);
    for (const Operand* part : given) {
      if (part->kind == Kind::kUnusable) return *part;
    }
    return Operand::with_text(Kind::kUnusable,
                              text("{} on one path through \"{}\", and {} on another", first, name_, *given.back()));
  }
  const Operand merged = first.value != nullptr ? merge_value(parts, first) : first;
  Operands items;
  while (items.size() < first.items().size()) {
    Parts inner;
    for (const Operand* part : parts) inner.push_back(part != nullptr ? &part->items()[items.size()] : nullptr);
    items.push_back(merge(inner));
  }
  return items.empty() ? merged : merged.with_items(std::move(items));
}

// Until it is resolved, the result holds the position of its leaf in place of a buffer.
Operand Importer::Merger::merge_value(const Parts& parts, const Operand& first) {
  Leaf leaf;
  bool is_outside = true;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i] == nullptr) continue;
    is_outside &= parts[i]->value == first.value && !regions_[i]->holds(*parts[i]);
    if (first.kind == Kind::kTensor && (leaf.buffers.empty() || leaf.buffers[0] != parts[i]->buffer))
      leaf.buffers.push_back(parts[i]->buffer);
  }
  // The contents of an earlier buffer come out with the changes to memory, unless another path has made it unusable.
  Memory& memory = importer_.memory_;
  leaf.keeps_buffer = leaf.buffers.size() == 1 && leaf.buffers[0] < mark_.first_new_buffer &&
                      memory.contents(memory.root(leaf.buffers[0])).kind == Kind::kTensor;
  if (!is_outside && !leaf.keeps_buffer) leaf.output = add_output(parts);
  Operand merged = first;
  merged.buffer = leaves_.size();
  leaves_.push_back(std::move(leaf));
  return merged;
}

Operand Importer::Merger::merge_packed(const Parts& parts) {
  const Operand then_part = packed(*regions_[0], *parts[0], *parts[1]);
  const Operand else_part = packed(*regions_[1], *parts[1], *parts[0]);
  return merge({&then_part, &else_part});
}

Operand Importer::Merger::packed(Region& region, const Operand& tuple, const Operand& like) {
  const Nested inside(importer_, region);
  Builder builder = importer_.builder_for(name_);
  const Operand& item = like.items().empty() ? like : like.items()[0];
  if (tuple.kind == Kind::kTuple && tuple.items().empty() && item.value != nullptr) {
    const bool holds_tensors = item.kind == Kind::kTensor || item.value->fact.is_sequence;
    return region.own(Kind::kPacked, filler(builder, {item.value->dtype(), Dims{0}, holds_tensors}));
  }
  const Call call(builder, region, importer_.budget_);
  return region.own(Kind::kPacked, Argument(call, tuple, text("a result of \"{}\"", name_)).packed());
}

size_t Importer::Merger::add_output(const Parts& parts) {
  const Value& model = *(parts.front() != nullptr ? parts.front() : parts.back())->value;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Nested inside(importer_, *regions_[i]);
    Builder builder = importer_.builder_for(name_);
    Value* value = parts[i] != nullptr ? regions_[i]->value_of(*parts[i]) : filler(builder, model.fact);
    regions_[i]->graph().add_output(value->name, value);
  }
  return regions_[0]->graph().outputs().size() - 1;
}

Operand Importer::Merger::resolve(const Operand& merged, const Values& outputs) {
  Memory& memory = importer_.memory_;
  return with_values(merged, importer_.budget_, [&](Operand part) {
    const auto& [output, buffers, keeps_buffer] = leaves_[part.buffer];
    if (keeps_buffer) return memory.contents(buffers[0]);
    if (output) {
      part.value = outputs[*output];
      part.graph = &importer_.region_->graph();
    }
    part.buffer = Operand::kNoBuffer;
    if (part.kind == Kind::kTensor) part = memory.allocate(part);
    for (const size_t buffer : buffers) memory.may_be(part.buffer, buffer);
    return part;
  });
}

}  // namespace fractile::mindir
