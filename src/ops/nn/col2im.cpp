#include <algorithm>

#include "ops/math/arithmetic.hpp"
#include "ops/pieces.hpp"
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
struct Col2Im : Named<"Col2Im", Threaded> {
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

  void evaluate(Evaluation& tensors, Threads threads) const override {
    if (tensors.output(0).size() == 0) return;
    const Shape image = tensors.output(0).shape.slice(2);
    const Shape block = read_integers(tensors, kBlockShape);
    Shape grid;
    for (size_t axis = 0; axis < image.size(); ++axis) grid.push_back(places(axis, image[axis], block[axis]).value());
    const int64_t entries = block.product() * grid.product();
    with_own_type(tensors.input(kColumns).dtype, [&]<class T>(T) {
      const T* x = tensors.read<T>(kColumns).data();
      T* y = tensors.write<T>(0).data();
      share(threads, tensors.output(0).shape.product(0, 2), entries, [&](int64_t begin, int64_t end, int) {
        for (int64_t plane = begin; plane < end; ++plane) {
          const T* from = x + plane * entries;
          T* to = y + plane * image.product();
          std::fill_n(to, image.product(), T());
          for_each_row(image, block, grid, [&](int64_t first, int64_t pixel, int64_t step, int64_t count) {
            for (int64_t i = 0; i < count; ++i)
              to[pixel + i * step] = arithmetic::add(to[pixel + i * step], from[first + i]);
          });
        }
      });
    });
  }

  Dim places(size_t axis, const Dim& image, const Dim& block) const {
    const Dim padded = image + entry(pads, axis, 0) + entry(pads, pads.size() / 2 + axis, 0);
    return floor_div(padded - (block - 1) * entry(dilations, axis, 1) - 1, entry(strides, axis, 1)) + 1;
  }

  // Visits the entries of one channel that lie in the image, a row of places at a time.
  void for_each_row(const Shape& image, const Shape& block, const Shape& grid,
                    FunctionRef<void(int64_t first, int64_t pixel, int64_t step, int64_t count)> visit) const {
    if (image.empty()) return visit(0, 0, 1, 1);
    const size_t last = image.size() - 1;
    const int64_t step = entry(strides, last, 1);
    const Shape rows = grid.slice(0, last);
    Shape cell = Shape::filled(image.size(), 0);
    Shape row = Shape::filled(last, 0);
    const auto origin = [&](size_t axis) { return cell[axis] * entry(dilations, axis, 1) - entry(pads, axis, 0); };
    int64_t first = 0;
    do {
      const auto before = [&](int64_t limit) {
        return std::min(ceil_div(std::max<int64_t>(limit - origin(last), 0), step), grid[last]);
      };
      const int64_t skipped = before(0);
      const int64_t count = before(image[last]) - skipped;
      do {
        int64_t line = 0;
        for (size_t axis = 0; axis < last && line >= 0; ++axis) {
          const int64_t position = row[axis] * entry(strides, axis, 1) + origin(axis);
          line = position >= 0 && position < image[axis] ? line * image[axis] + position : -1;
        }
        if (line >= 0) visit(first + skipped, line * image[last] + origin(last) + skipped * step, step, count);
        first += grid[last];
      } while (next_index(row, rows));
    } while (next_index(cell, block));
  }
};

}  // namespace

void register_col2im_ops(OpRegistry& registry) { registry.add<Col2Im>(); }

}  // namespace fractile
