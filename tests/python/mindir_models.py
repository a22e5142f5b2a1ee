"""Cases for the primitives of detectors and transformers, and for subscripts on dynamic extents."""

import numpy as np
from mindir import Case, Open
from models import normal

CASES = []


def case(name, primitive, inputs, options, expected, result=None, **attributes):
    def build(g, *values):
        results = g(primitive, *values, *options, **attributes)
        return results if result is None else g("TupleGetItem", results, result)

    CASES.append(Case(name, build, lambda *_: expected, [inputs]))


def detection():
    # On a ramp, a bin's mean is the value at its centre.
    ramp = np.float32([100, 200]).reshape(2, 1, 1, 1) + np.add.outer(np.arange(8) * 10, np.arange(8), dtype=np.float32)
    regions = np.float32([[1, 2, 4, 9, 7], [0, 4, 2, 4, 2]])
    for mode, centres in enumerate([[[229.375, 231.125], [117.25, 117.75]], [[232, 234], [114.625, 114.875]]]):
        expected = np.float32(centres).reshape(2, 1, 1, 2)
        options = {"pooled_height": 1, "pooled_width": 2, "spatial_scale": 0.5, "sample_num": 2, "roi_end_mode": mode}
        case(f"ROIAlign_{mode}", "ROIAlign", [ramp, regions], [], expected, **options)
    # The third box suppresses the first, which thus spares the last. The second ends before it begins.
    boxes = np.float32([[1, 0, 5, 4, 0.8], [4, 4, 0, 0, 0.7], [0, 0, 4, 4, 0.9], [2, 0, 6, 4, 0.1]])
    expected = boxes[[2, 0, 1, 3]], np.arange(4, dtype=np.int32), np.array([True, False, True, True])
    case("NMSWithMask", "NMSWithMask", [boxes], [], expected, iou_threshold=0.5)
    anchors, deltas = np.float32([[2, 2, 5, 3], [0, 0, 9, 9]]), np.float32([[1, 0, 50, 0], [0, 1, 0, 0]])
    options = {"means": (0.0,) * 4, "stds": (0.5,) * 4, "max_shape": (12, 20), "wh_ratio_clip": 0.5}
    case(
        "BoundingBoxDecode",
        "BoundingBoxDecode",
        [anchors, deltas],
        [],
        np.float32([[2, 2, 9, 3], [0, 5, 9, 12]]),
        **options,
    )


def transformers():
    query, key, value = normal(2, 4, 3, 8), normal(2, 2, 5, 8, seed=1), normal(2, 2, 5, 8, seed=2)
    far, ahead = 2**31 - 1, np.arange(5) - np.arange(3)[:, None]
    mask = ahead == 1

    def attended(hidden):
        weights = np.exp(query @ key.repeat(2, 1).swapaxes(2, 3) / 4) * ~hidden
        return weights / weights.sum(-1, keepdims=True) @ value.repeat(2, 1)

    layouts = [
        lambda x: x.transpose(0, 2, 1, 3).reshape(2, x.shape[2], -1),
        lambda x: x,
        lambda x: x.transpose(2, 0, 1, 3).reshape(x.shape[2], 2, -1),
        lambda x: x.transpose(0, 2, 1, 3).copy(),
    ]
    for layout, arranged in enumerate(layouts):
        inputs = [arranged(x) for x in (query, key, value)]
        options = [None, None, None, mask, None, None, None, 4, 1.0, 0.25, far, far, 0, layout, 0]
        case(f"flash_layout_{layout}", "FlashAttentionScore", inputs, options, arranged(attended(mask)), 3)
    for mode, hidden in enumerate([mask | (ahead > 2), mask, ahead > 0, ahead > 2, (ahead > 4) | (ahead < 0)]):
        options = [mask, *[None] * 8, 4, 0.25, 2, 2, 1, 2, mode, 1]
        case(f"flash_mode_{mode}", "PromptFlashAttention", [query, key, value], options, attended(hidden))
    cos, sin = normal(1, 1, 3, 8, seed=3), normal(1, 1, 3, 8, seed=4)
    by_halves = np.concatenate([-query[..., 4:], query[..., :4]], -1)
    by_neighbours = np.stack([-query[..., 1::2], query[..., ::2]], -1).reshape(query.shape)
    for mode, turned in enumerate([by_halves, by_neighbours]):
        case(f"rotary_{mode}", "RotaryPositionEmbedding", [query, cos, sin], [mode], query * cos + turned * sin)


NEW_AXIS, ELLIPSIS, SLICE, TENSOR = 7, 9, 15, 17
ONE = np.int64(1)
RUNS = [[normal(2, 3, 4)], [normal(3, 5, 4)]]


def types_of(subscript, new_axis=SLICE):
    types = [{slice: SLICE, type(...): ELLIPSIS, type(None): new_axis}.get(type(each), TENSOR) for each in subscript]
    return {"tuple_index_types": (*types, *[0] * (8 - len(types)))}


def item(g, results, position):
    return g("TupleGetItem", results, position)


def indices_of(g, x, subscript, place=0, **use):
    """For GatherNd or TensorScatterUpdate, as MindSpore exports them for an x of rank 3 that it takes for unknown."""
    types, entries, skipped = types_of(subscript), [], []
    for position, entry in enumerate(subscript):
        where = {**types, "tuple_index_axis": position}
        if isinstance(entry, slice):
            bounds = entry.start, entry.stop, entry.step
            absent = tuple(int(bound is None) for bound in bounds)
            column = g("SliceToIndices", x, *(bound or 0 for bound in bounds), **where, init_by_none=absent)
            entries.append((item(g, column, 0), False))
        elif entry is ...:
            for axis in range(4 - len(subscript)):
                where["tuple_index_axis"] = axis
                skipped.append((g("NormalizeTupleIndex", x, 0, **where, origin_index_type="ellipsis_index"), False))
        else:
            kind = {"b": "bool_sequence_index", "i": "tensor_index_sequence_index"}[np.array(entry).dtype.kind]
            kind = "int_index" if isinstance(entry, int) else kind
            entries.append((g("NormalizeTupleIndex", x, entry, **where, origin_index_type=kind), True))
    entries += skipped
    shapes = g("GetTupleIndexInfo", x, place, *(indices for indices, _ in entries), **types, **use)
    columns, slices = [], iter(range(4, 12))
    for indices, is_tensor in entries:
        if is_tensor:
            indices = g("BroadcastTo", indices, item(g, shapes, 1))
        placed = g("Reshape", indices, item(g, shapes, 2 if is_tensor else next(slices)))
        columns.append(g("BroadcastTo", placed, item(g, shapes, 3)))
    return g("RemakeTupleIndex", x, *columns, **types)


def subscript_case(name, build, expected):
    CASES.append(Case(name, build, expected, RUNS, [Open([-1, -1, 4])]))


def reads(name, subscript):
    subscript_case(name, lambda g, x: g("GatherNd", x, indices_of(g, x, subscript)), lambda x: x[subscript])


def assigned(x):
    y = x.copy()
    y[:, None, 1:, [3, 0]] = x[:, None, 1:, :2]
    return y


def assignment(g, x):
    whole, kept = np.s_[:, None, 1:, [3, 0]], np.s_[:, 1:, [3, 0]]
    value = g("ExpandDims", g("StridedSlice", x, (0, 1, 0), (0, 0, 2), (1, 1, 1), 1, 3, 0, 0, 0), 1)
    use = {"tuple_index_info_type": "pre_setitem_by_tuple", "expand_dims_cnt": 1}
    block = g("GetTupleIndexInfo", x, 0, ONE, ONE, ONE, np.array([3, 0]), **types_of(whole), **use)
    place, shape = item(g, block, 0), item(g, block, 1)
    removed = g("RemoveExpandedDims", x, value, 0, shape, place, **types_of(whole, NEW_AXIS), expand_dims_cnt=1)
    indices = indices_of(g, x, kept, item(g, removed, 2), tuple_index_info_type="setitem_by_tuple")
    return g("TensorScatterUpdate", x, indices, g("Reshape", value, item(g, removed, 1)))


def last_rows_cleared(g, x):
    rows = g("SliceToIndices", x, -2, 0, 1, tuple_index_types=(), tuple_index_axis=0, init_by_none=(0, 1, 1))
    bounds = (g("MakeTuple", item(g, rows, position)) for position in (2, 3, 4))
    return g("TensorCopySlices", x, g("BroadcastTo", np.float32(0), item(g, rows, 1)), *bounds)


def sliced_without_rank(g, x):
    types = types_of(np.s_[::-1, ..., None, -1])
    x = g("ExpandDims", x, g("NormalizeDimIndex", x, **types, expand_dims_cnt=1, tuple_index_axis=2))
    bounds = g("EllipsisToSlice", x, (0, 0, -1), (0, 1, 0), (-1, 1, 1), **types, begin_mask=1, end_mask=1)
    y = g("StridedSlice", x, *(item(g, bounds, position) for position in range(3)), 0, 0, 0, 0, 0)
    return g("Reshape", y, g("GetSqueezeSliceShape", y, **types))


def subscripts():
    reads("neighbouring_lists", np.s_[1:, [0, -1], [3, 1]])
    reads("lists_apart", np.s_[[1, 0], ::-2, [3, 1]])
    reads("ellipsis_before_flags", np.s_[..., [True, False, True, True]])
    reads("ellipsis_between", np.s_[-1, ..., :-1])
    reads("empty_slice", np.s_[:, 3:, [2]])
    subscript_case("assignment_with_new_axis", assignment, assigned)
    subscript_case("assignment_to_slice", last_rows_cleared, lambda x: np.concatenate([x[:-2], 0 * x[-2:]]))
    subscript_case("slice_without_rank", sliced_without_rank, lambda x: x[::-1, ..., None, -1])


for family in (detection, transformers, subscripts):
    family()
