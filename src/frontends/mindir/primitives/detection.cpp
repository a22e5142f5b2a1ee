// Primitives on boxes, as two-stage detectors use them. A box is its left, top, right and bottom.
#include <cmath>

#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

// A region is the number of its image and then its box. In mode 0 it spans at least one pixel. In mode 1 its box
// includes its last pixel, and it has no least size, which RoiAlign offers only together with a shift of half a pixel.
Operand align_regions(const Call& call) {
  const int64_t samples = call.attribute("sample_num").integer(2);
  if (samples < 1) throw unsupported("sample_num must be positive, since MindSpore's devices disagree on any other");
  const bool includes_end = call.attribute("roi_end_mode").word({"0", "1"}) == "1";
  Value* x = call[0].tensor();
  Value* regions = call[1].tensor(DType::kFloat32);
  Value* boxes = call.slice(regions, 1, 1, 5);
  if (includes_end) boxes = call("Add", {boxes, call.cast(call.ints({0, 0, 1, 1}), DType::kFloat32)});
  boxes = call.times(boxes, call.attribute("spatial_scale").real());
  if (includes_end) boxes = call("Add", {boxes, call.like(boxes, 0.5)});
  Value* images = call.cast(call("Round", {call("Gather", {regions, call.integer(0)}, {{"axis", 1}})}), DType::kInt64);
  return call("RoiAlign", {call.cast(x, DType::kFloat32), boxes, images},
              {{"coordinate_transformation_mode", std::string(includes_end ? "half_pixel" : "output_half_pixel")},
               {"output_height", call.attribute("pooled_height").integer()},
               {"output_width", call.attribute("pooled_width").integer()},
               {"sampling_ratio", samples}});
}

// A row is a box and its score. The results are the rows by falling score, their numbers, and which of them stay.
Operand suppress_with_mask(const Call& call) {
  Value* rows = call[0].tensor();
  Value* count = call.extent(rows, 0);
  Value* scores = call("Gather", {rows, call.integer(4)}, {{"axis", 1}});
  const Values ranked = call.builder().add_multi("TopK", {scores, count}, {}, 2);
  rows = call("Gather", {rows, ranked[1]});
  // A box that ends before it begins overlaps nothing here, but NonMaxSuppression would turn it round.
  Value* begins = call.slice(rows, 1, 0, 2);
  Value* boxes = call.concat({begins, call("Max", {begins, call.slice(rows, 1, 2, 4)})}, 1);
  Value* threshold = call.attribute("iou_threshold").scalar(DType::kFloat32);
  Value* kept =
      call("NonMaxSuppression", {call.unsqueeze(boxes, {0}), call.unsqueeze(ranked[0], {0, 1}), count, threshold});
  kept = call("Gather", {kept, call.integer(2)}, {{"axis", 1}});
  const auto flags = [&](Value* shape, double flag) {
    return call.filled(shape, call.builder().scalar(flag, DType::kBool));
  };
  return Values{rows, call.cast(call.positions(rows, 0), DType::kInt32),
                call("ScatterElements", {flags(count, 0), kept, flags(call.shape(kept), 1)})};
}

// A delta moves an anchor's centre by a share of its size, and holds the logarithm of the factor on that size.
Operand decode_boxes(const Call& call) {
  Value* anchors = as_float(call, call[0].tensor());
  const DType dtype = anchors->dtype();
  Value* deltas = call("Add", {call("Mul", {call[1].tensor(dtype), call.attribute("stds").tensor(dtype)}),
                               call.attribute("means").tensor(dtype)});
  Value* begins = call.slice(anchors, 1, 0, 2);
  Value* ends = call.slice(anchors, 1, 2, 4);
  Value* one = call.like(anchors, 1);
  Value* sizes = call("Add", {call("Sub", {ends, begins}), one});
  Value* centres =
      call("Add", {call.times(call("Add", {begins, ends}), 0.5), call("Mul", {sizes, call.slice(deltas, 1, 0, 2)})});
  const double most = std::abs(std::log(call.attribute("wh_ratio_clip").real()));
  Value* growth = call("Clip", {call.slice(deltas, 1, 2, 4), call.like(anchors, -most), call.like(anchors, most)});
  Value* reach = call.times(call("Sub", {call("Mul", {sizes, call("Exp", {growth})}), one}), 0.5);
  Value* boxes = call.concat({call("Sub", {centres, reach}), call("Add", {centres, reach})}, 1);
  Value* edges = call("Gather", {call.attribute("max_shape").tensor(dtype), call.ints({1, 0, 1, 0})});
  return call("Min", {call("Max", {boxes, call.like(anchors, 0)}), edges});
}

}  // namespace

Primitives detection_primitives() {
  return {
      {"BoundingBoxDecode", {decode_boxes}},
      {"NMSWithMask", {suppress_with_mask}},
      {"ROIAlign", {align_regions}},
  };
}

}  // namespace fractile::mindir
