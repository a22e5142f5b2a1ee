#include <algorithm>

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/movement.hpp"

namespace fractile {
namespace {

enum Col2ImInput : size_t { kColumns, kImageShape, kBlockShape };

int64_t entry(const std::vector<int64_t>& list, size_t index, int64_t absent) {
  return list.empty() ? absent : list[index];
}

void require_list(std::string_view name, const std::vector<int64_t>& list, size_t length, int64_t least) {
  const auto is_in_range = [&](int64_t value) { return value >= least && value <= limits::kTensorBytes; };
  if (!list.empty() && (list.size() != length || !std::all_of(list.begin(), list.end(), is_in_range))) {
    throw invalid_model("{} must be {} sizes of at least {}, but is [{}]", name, length, least, join(list, ","));
  }
}

// Sums the columns [N, C * cells of a block, places of a block] into an image [N, C, ...].
struct Col2Im : Named<"Col2Im"> {
  std::vector<int64_t> dilations;
  std::vector<int64_t> pads;
  std::vector<int64_t> strides;

  Traits traits() const override { return {.min_inputs = 3, .max_inputs = 3, .shape_inputs = 0b110}; }
  void attributes(AttributeVisitor& visit) override {
    visit("dilations", dilations);
    visit("pads", pads);
    visit("strides", strides);
  }

  void infer(Inference& facts) const override {
    const Dims columns = facts.shape_of_rank(kColumns, 3);
    const Dims image = listed_shape(facts, kImageShape);
    require_element_count(facts, kBlockShape, std::ssize(image));
    const Dims block = listed_shape(facts, kBlockShape);
    require_list("dilations", dilations, image.size(), 1);
    require_list("pads", pads, 2 * image.size(), 0);
    require_list("strides", strides, image.size(), 1);
    Dim place_count = 1;
    for (size_t axis = 0; axis < image.size(); ++axis) {
      const Dim count = places(axis, image[axis], block[axis]);
      if (block[axis] == 0 || (count.is_constant() && count.value() < 1)) {
        throw invalid_model("a block of {} does not fit an image of {}", block, image);
      }
      place_count = place_count * count;
    }
    Dims shape{columns[0], floor_div(columns[1], product(block))};
    if (differ(shape[1] * product(block), columns[1]) || differ(place_count, columns[2])) {
      throw invalid_model("columns of shape {} are not {} blocks of {}", columns, place_count, block);
    }
    shape.insert(shape.end(), image.begin(), image.end());
    facts.set(0, facts.dtype(kColumns), std::move(shape));
  }

  void reference(Evaluation& tensors) const override {
    if (tensors.output(0).size() == 0) return;
    const std::span<const int64_t> pixels = pixel_of_each_entry(tensors);
    const int64_t plane = tensors.output(0).shape.product(2);
    with_wide_type(tensors.input(kColumns).dtype, [&]<class T>(T) {
      const T* column = tensors.read<T>(kColumns).data();
      const auto y = tensors.write<T>(0);
      std::fill(y.begin(), y.end(), T());
      for (int64_t base = 0; base < std::ssize(y); base += plane) {
        for (int64_t pixel : pixels) {
          if (pixel >= 0) y[base + pixel] += *column;
          ++column;
        }
      }
    });
  }

  Dim places(size_t axis, const Dim& image, const Dim& block) const {
    const Dim padded = image + entry(pads, axis, 0) + entry(pads, pads.size() / 2 + axis, 0);
    return floor_div(padded - (block - 1) * entry(dilations, axis, 1) - 1, entry(strides, axis, 1)) + 1;
  }

  // For one channel, in the order of the columns. An entry in the padding has -1.
  std::span<const int64_t> pixel_of_each_entry(Evaluation& tensors) const {
    const Shape image = tensors.output(0).shape.slice(2);
    const Shape block = read_integers(tensors, kBlockShape);
    Shape grid;
    for (size_t axis = 0; axis < image.size(); ++axis) grid.push_back(places(axis, image[axis], block[axis]).value());
    const auto pixels = tensors.scratch<int64_t>(block.product() * grid.product());
    Shape cell = Shape::filled(image.size(), 0);
    Shape place = cell;
    for (int64_t& pixel : pixels) {
      pixel = 0;
      for (size_t axis = 0; axis < image.size() && pixel >= 0; ++axis) {
        const int64_t position =
            place[axis] * entry(strides, axis, 1) + cell[axis] * entry(dilations, axis, 1) - entry(pads, axis, 0);
        pixel = position >= 0 && position < image[axis] ? pixel * image[axis] + position : -1;
      }
      if (!next_index(place, grid)) next_index(cell, block);
    }
    return pixels;
  }
};

}  // namespace

void register_col2im_ops(OpRegistry& registry) { registry.add<Col2Im>(); }

}  // namespace fractile
