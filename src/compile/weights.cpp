#include "compile/weights.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/platform/file.hpp"
#include "base/platform/memory.hpp"
#include "compile/plan_file/narrowed_weight.hpp"
#include "ir/constants.hpp"
#include "ir/dequantizer.hpp"
#include "kernels/copy/trans_data.hpp"
#include "kernels/gemm/low_precision/panels.hpp"
#include "passes/precision/embeddings.hpp"

namespace fractile {
namespace {

// A weight is copied in pieces of this size, so that the file's pages go as fast as the copy's come.
constexpr size_t kCopyPieceBytes = size_t{2} << 20;

WeightBlock& block_for(Weights& weights, const Storage& storage) {
  return storage.device != nullptr ? weights.device : weights.host;
}

bool has_infinity(const Tensor& floats) {
  for (size_t offset = 0; offset < floats.size_bytes(); offset += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, static_cast<const std::byte*>(floats.data()) + offset, sizeof value);
    if (std::isinf(value)) return true;
  }
  return false;
}

// A mask's "lowest float" must stay finite in a narrower type, or it would turn into NaN. An infinity stays one.
void convert_weight(Tensor weight, const Storage& to, std::byte* destination) {
  if (weight.dtype() == DType::kFloat32 && to.dtype != DType::kFloat32 && has_infinity(weight)) {
    const double largest = highest_value(to.dtype);
    std::vector<double> values = to_vector<double>(weight);
    for (double& value : values) value = std::isinf(value) ? value : std::clamp(value, -largest, largest);
    weight = make_tensor(weight.shape(), values, to.dtype);
  }
  kernels::TransData(weight.shape(), Layout(), weight.dtype(), to.layout, to.dtype, Threads(), Overflow::kSaturate)
      .run(weight.data(), destination);
}

}  // namespace

EncodedWeight encoded_weight(const Value& value, const Encoding& encoding, const kernels::SecondMoments* inputs) {
  if (!encoding) return {materialize(value)};
  if (encoding == encoding_of(value)) return materialize_encoded(value);
  if (const EncodedWeight* stored = stored_codes(value, encoding)) return *stored;
  const auto [source, is_transposed] = source_of(value);
  Encoding of_source = encoding;
  of_source.axis ^= is_transposed ? 1 : 0;
  const Tensor given = materialize(*source);
  const Tensor floats = given.dtype() == DType::kFloat32 ? given : temporary_zeros(DType::kFloat32, given.shape());
  if (given.dtype() != DType::kFloat32)
    convert(given.dtype(), given.data(), DType::kFloat32, view_of(floats).data, given.size());
  EncodedWeight encoded = kernels::encode_weight(floats, of_source, inputs);
  release_file_pages(given.data(), given.size_bytes());
  return encoded;
}

void run_largest_first(Threads threads, size_t count, FunctionRef<size_t(size_t job)> size_of,
                       FunctionRef<void(size_t job)> run) {
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), size_of);
  std::atomic<size_t> next = 0;
  std::vector<std::exception_ptr> failures(threads.count());
  threads.run(std::ssize(order), [&](int64_t, int worker) {
    try {
      if (const size_t turn = next++; turn < count) run(order[turn]);
    } catch (...) {
      failures[worker] = std::current_exception();
      next = count;
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

WeightStore::Key WeightStore::key_of(const Value& value, const Storage& storage, const std::string& packing) {
  const int axis = storage.encoding.axis;
  if (!narrows(storage.encoding)) return {ids_.of(value), text("{} {} {} {}", value.fact, storage, packing, axis)};
  // Narrowed weights are packed by output, however they lie, so a product and a Gather may share them.
  const auto [source, is_transposed] = source_of(value);
  return {ids_.of(*source), text("{} {} {} {}", source->fact, storage, packing, axis ^ (is_transposed ? 1 : 0))};
}

bool WeightStore::holds(const Value& value, const Port& port) {
  return entry_of_.contains(key_of(value, port, port.packing));
}

void WeightStore::request(const Value& value, Slot& slot, std::shared_ptr<const Kernel> kernel, size_t input) {
  const Shape shape = concrete(value.shape());
  const auto [found, is_new] = entry_of_.try_emplace(key_of(value, slot.storage, slot.packing), entries_.size());
  if (is_new) {
    if (slot.packing.empty()) kernel = nullptr;
    const size_t bytes = kernel ? kernel->packed_bytes(input) : slot.storage.size_bytes(shape);
    WeightBlock& block = block_for(sizes_, slot.storage);
    entries_.push_back({&value, slot.storage, std::move(kernel), input, block.bytes, bytes, {}});
    block.bytes = checked_add(static_cast<int64_t>(block.bytes), round_up(static_cast<int64_t>(bytes), kAlignment));
  }
  entries_[found->second].slots.push_back(&slot);
}

void WeightStore::for_each(FunctionRef<void(const Value&, const Encoding&, std::span<Slot* const>)> visit) const {
  for (const Entry& entry : entries_) visit(*entry.value, entry.storage.encoding, entry.slots);
}

bool WeightStore::can_borrow(const Entry& entry) {
  const Tensor& weight = entry.value->fact.constant;
  return weight && !entry.packer && entry.storage == Storage{weight.dtype()} && entry.bytes > kEagerFoldBytes &&
         reinterpret_cast<std::uintptr_t>(weight.data()) % size_of(weight.dtype()) == 0;
}

void WeightStore::fill(const Entry& entry, std::byte* destination) {
  if (entry.packer) {
    const EncodedWeight weight = encoded_weight(*entry.value, entry.storage.encoding);
    entry.packer->pack(entry.input, weight, destination);
    for (const Tensor& part : {weight.elements, weight.scales}) {
      if (part) release_file_pages(part.data(), part.size_bytes());
    }
    return;
  }
  const Tensor weight = materialize(*entry.value);
  const TensorView source = view_of(weight);
  if (!entry.storage.layout.is_plain() || entry.storage.dtype != source.dtype) {
    convert_weight(weight, entry.storage, destination);
  } else {
    for (size_t start = 0; start < entry.bytes; start += kCopyPieceBytes) {
      const size_t bytes = std::min(kCopyPieceBytes, entry.bytes - start);
      std::memcpy(destination + start, source.bytes() + start, bytes);
      release_file_pages(source.bytes() + start, bytes);
    }
  }
  release_file_pages(source.data, source.size_bytes());
}

Weights WeightStore::make(Threads threads, Device* device, bool may_borrow) const {
  Weights weights = sizes_;
  for (WeightBlock* block : {&weights.host, &weights.device}) block->memory = allocate_pages(block->bytes);
  std::vector<const Entry*> unmade;
  for (const Entry& entry : entries_) {
    if (may_borrow && can_borrow(entry)) {
      weights.host.borrowed[entry.offset_bytes] = entry.value->fact.constant;
    } else if (entry.storage.dtype == DType::kString && entry.bytes > 0) {
      weights.host.borrowed[entry.offset_bytes] = materialize(*entry.value);  // It owns the characters.
    } else {
      unmade.push_back(&entry);
    }
  }
  run_largest_first(
      threads.for_work(static_cast<double>(sizes_.host.bytes + sizes_.device.bytes) / 100), unmade.size(),
      [&](size_t i) { return unmade[i]->bytes; },
      [&](size_t i) {
        fill(*unmade[i], block_for(weights, unmade[i]->storage).memory.get() + unmade[i]->offset_bytes);
      });
  return install(std::move(weights), device);
}

Weights WeightStore::install(Weights made, Device* device) const {
  if (made.device.bytes > 0) {
    std::shared_ptr<std::byte> uploaded = device->allocate(made.device.bytes);
    device->copy_to_device(made.device.memory.get(), uploaded.get(), made.device.bytes);
    made.device.memory = std::move(uploaded);
  }
  for (const Entry& entry : entries_) {
    const WeightBlock& block = block_for(made, entry.storage);
    // An empty weight has the offset of the next one.
    const auto borrowed = entry.bytes > 0 ? block.borrowed.find(entry.offset_bytes) : block.borrowed.end();
    const bool is_borrowed = borrowed != block.borrowed.end();
    for (Slot* slot : entry.slots) {
      slot->constant_address = is_borrowed ? borrowed->second.data() : block.memory.get() + entry.offset_bytes;
      if (entry.packer || entry.storage != Storage{slot->type.dtype}) continue;
      slot->type.constant = is_borrowed ? borrowed->second
                                        : Tensor::borrow(slot->type.dtype, concrete(*slot->type.shape),
                                                         slot->constant_address, block.memory);
    }
  }
  return made;
}

}  // namespace fractile
