"""Cases of the primitives that belong to one kind of model: detectors, transformers, and a few others."""

from dataclasses import replace

import numpy as np

from bench.mindspore.case import Operand, cases, f32, given


def scored_boxes(count: int) -> list[list[float]]:
    """They crowd together, so that many overlap. The last one ends before it begins."""
    random = np.random.default_rng(count)
    corners = random.uniform(0, 6, (count, 2))
    rows = np.column_stack([corners, corners + random.uniform(3, 6, (count, 2)), random.permutation(count) / count])
    rows[-1, :4] = rows[0, [2, 3, 0, 1]]
    return [[round(float(number), 2) for number in row] for row in rows]


DETECTION = cases(
    "detection",
    """
    ops.ROIAlign(3, 2, 0.5)(image, regions), ops.ROIAlign(2, 4, 0.25, 3, 0)(image, regions)
    ops.ROIAlign(3, 2, 0.5, 0)(image, regions)  # refused: sample_num
    ops.NMSWithMask(0.3)(boxes), ops.NMSWithMask()(boxes)
    ops.NMSWithMask(0.2)(some)
    ops.BoundingBoxDecode((9, 12))(boxes[:, :4], deltas * 0.1)
    ops.BoundingBoxDecode((20, 30), (0.1, 0.2, 0.0, -0.1), (0.1, 0.2, 0.5, 0.6), 0.4)(boxes[:, :4], deltas)
    """,
    image=f32(2, 3, 6, 8),
    regions=given("float32", [[0, 1, 1, 7, 5], [1, -5, 2.5, 19, 14], [1, 2, 2, 2.2, 2.1], [0, 9, 8, 3, 2]]),
    boxes=given("float32", scored_boxes(20)),
    some=Operand("float32", ((9, 30), 5), values=(scored_boxes(9), scored_boxes(30))),
    deltas=f32(20, 4),
)


def attention(call: str, hidden: str = "mask & False", layout: str = "{}") -> str:
    """A fused primitive and its documented formula. The query has four heads, and the key and the value two."""
    scores = f"ops.masked_fill(q @ ops.repeat_elements(k, 2, 1).swapaxes(2, 3) * 0.3, {hidden}, -1e30)"
    formula = layout.format(f"(ops.softmax({scores}) @ ops.repeat_elements(v, 2, 1))")
    operands = ", ".join(layout.format(name) for name in "qkv")
    return f"ops.{call.format(operands)} + (mask & False).any()  # as {formula}"


BSND = "{}.swapaxes(1, 2)"
BSH = BSND + ".flatten(start_dim=2)"
FLASH = "flash_attention_score({}, 4, scalar_value=0.3, "
ONES = "ops.ones((3, 5))"
CAUSAL = "attn_mask=ops.triu(ops.ones((2048, 2048)), 1).bool(), input_layout='BNSD'"

TRANSFORMERS = cases(
    "transformer",
    [
        attention(FLASH + "input_layout='BNSD')"),
        attention(FLASH + "attn_mask=mask)", "mask", BSH),
        attention(FLASH + "attn_mask=mask, input_layout='BSND', sparse_mode=1)", "mask", BSND),
        attention(FLASH + "input_layout='SBH')", layout=BSH + ".swapaxes(0, 1)"),
        attention(FLASH + "attn_mask=mask, next_tokens=1, input_layout='BNSD')", f"mask | ({ONES}.triu(2) > 0)"),
        attention(FLASH + CAUSAL + ", sparse_mode=2)", f"{ONES}.triu(1) > 0"),
        attention(FLASH + CAUSAL + ", sparse_mode=3)", f"{ONES}.triu(3) > 0"),
        attention(
            FLASH + CAUSAL + ", pre_tokens=1, next_tokens=1, sparse_mode=4)", f"{ONES}.triu(4) + {ONES}.tril() > 0"
        ),
        "ops.flash_attention_score(q, k, v, 4, ops.ones((2, 4, 3, 5)), input_layout='BNSD')  # refused: only attn_mask",
        """ops.rotary_position_embedding(q, cos, sin)
        # as q * cos + ops.cat((-q[..., 8:], q[..., :8]), -1) * sin""",
        """ops.rotary_position_embedding(q, cos, sin, 1)
        # as q * cos + ops.stack((-q[..., 1::2], q[..., ::2]), -1).reshape(q.shape) * sin""",
    ],
    q=f32((2, 2), 4, 3, 16),
    k=f32(2, 2, 5, 16),
    v=f32(2, 2, 5, 16),
    mask=given("bool", [[0, 1, 0, 0, 1], [0, 0, 1, 0, 0], [1, 0, 0, 1, 0]]),
    cos=f32(1, 1, 3, 16),
    sin=f32(1, 1, 3, 16),
)

# This one takes no float32.
PROMPTS = cases(
    "transformer",
    """
    ops.prompt_flash_attention(h, h, h, mask, num_heads=2, scale_value=0.3, next_tokens=1, input_layout='BNSD')
      # as ops.softmax((h @ h.swapaxes(2, 3) * 0.3).masked_fill(mask | (ops.ones((4, 4)).triu(2) > 0), -1e4)) @ h
    """,
    h=Operand("float16", (2, 2, 4, 16), -1, 1),
    mask=given("bool", np.eye(4, k=-1).tolist()),
)

OTHERS = cases(
    "model",
    """
    ops.fold(ops.unfold(image, (2, 3), 1, (1, 0), (2, 1)), Tensor([6, 8]), (2, 3), 1, (1, 0), (2, 1))
    ops.fold(ops.unfold(image, 2, (2, 3)), Tensor([6, 8]), 2, (2, 3))
    ops.affine_grid(theta, (2, 1, 4, 5)), ops.affine_grid(theta, (2, 1, 4, 5), True)
    ops.grid_sample(volume, grid), ops.grid_sample(volume, grid, 'nearest', 'border', True)
    ops.max_unpool2d(*ops.max_pool2d(image, 2, return_indices=True), 2)
    ops.max_unpool2d(*ops.max_pool2d(image, 3, 2, 1, return_indices=True), 3, 2, 1, (2, 3, 6, 8))
    ops.max_unpool2d(*ops.max_pool2d(image[:, :, 1:, 1:], 3, 2, 1, return_indices=True), 3, 2, 1)
    ops.unsorted_segment_sum(image[0, 0], segments, 4), ops.unsorted_segment_sum(image, segments.reshape(2, 3), 3)
    """,
    image=f32(2, 3, 6, 8),
    volume=f32(1, 2, 4, 5, 6),
    grid=f32(1, 2, 3, 4, 3, low=-1.3, high=1.3),
    theta=f32(2, 2, 3),
    segments=given("int32", [2, 0, -1, 2, 1, 0]),
)

MODELS = [*DETECTION, *TRANSFORMERS, *(replace(case, is_half=True) for case in PROMPTS), *OTHERS]
