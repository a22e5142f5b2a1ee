"""Cases of how a graph is put together: branches, loops, writes in place, tuples and dynamic extents."""

from bench.mindspore.case import cases, f32, given, i32, weight

OPERANDS = {
    "x": f32(3, 4),
    "y": f32(3, 4),
    "w": weight(4, 4),
    "s": given("float32", -2.0, 0.5, 2.0, 7.0),
    "n": given("int32", 0, 1, 3, 5),
    "flag": given("bool", True, False, False, True),
}

BRANCHES = cases(
    "branch",
    [
        "x + 1 if s > 0 else x * 2",
        "x if flag else y",
        """
        if s > 0:
            x = ops.matmul(x, w)
        return x + y
        """,
        """
        if s < 0:
            z = x - y
        elif s < 1:
            z = ops.relu(x)
        elif s < 5:
            z = nn.Dense(4, 4)(y)
        else:
            z = x * y
        return z * 3
        """,
        """
        if s > 0:
            if flag:
                return x + y, x
            return x - y, y
        return x * y, x + 1
        """,
        """
        if s > 1:
            x = x * 2
        if flag:
            y = y + x
        else:
            x = x - y
        return x, y
        """,
        "x + y if s > 0 and n < 4 else x - y",
        "x + y if not flag or n == 5 else x - y",
        "x[:2] if flag else x * 2",
        "x * (2.0 if flag else 3.0)",
        "x - 1 if x.sum() > s else y + 1",
    ],
    **OPERANDS,
)

LOOPS = cases(
    "loop",
    [
        """
        while n > 0:
            x = x * 0.5 + y
            n = n - 1
        return x
        """,
        """
        i = ops.zeros((), ms.int32)
        while i < n:
            x = ops.tanh(ops.matmul(x, w))
            i = i + 1
        return x + y, i
        """,
        """
        for _ in range(3):
            x = ops.tanh(ops.matmul(x, w)) + y
        return x
        """,
        """
        while x.abs().sum() > s * s:
            x = x * 0.5
        return x
        """,
        """
        while n > 0:
            if n > 2:
                x = x + y
            else:
                x = x * 0.5
            n = n - 1
        return x
        """,
        """
        while n > 0:
            m = n
            while m > 0:
                x = x * 0.9 + y
                m = m - 1
            y = y * 0.5
            n = n - 1
        return x, y
        """,
        """
        if flag:
            while n > 0:
                x = x + y
                n = n - 1
        else:
            x = x - y
        return x * 2
        """,
        """
        while n > 0:
            x = x + y
            if n == 2:
                break
            n = n - 1
        return x, n
        """,
        """
        while n > 0:
            n = n - 1
            if n == 2:
                continue
            x = x + y
        return x
        """,
        """
        while n > 0:
            x = x + y
            n = n - 1
        while s > 1:
            x = x * 0.5
            s = s - 2
        return x
        """,
        """
        while n > 0:
            if n == 4:
                return x * 3
            x = x + y
            n = n - 1
        return x
        """,
    ],
    **OPERANDS,
)

# On the CPU, MindSpore's eager mode does not write through an alias, while its graph mode and the file do.
IN_PLACE = cases(
    "in_place",
    [
        """
        z = x * 2
        z += y
        return ops.relu(z)
        """,
        """
        z = x * 2
        alias = z
        z += y
        return alias + 1, z  # as x * 2 + y + 1, x * 2 + y
        """,
        """
        z = x * 2
        before = z + 1
        z += y
        between = z * 3
        z += x
        return before, between, z
        """,
        """
        z = x * 2
        z -= y
        z *= y
        z /= y * y + 1
        return z
        """,
        """
        z = x * 2
        z += 1
        z -= 0.25
        z *= 3
        z /= 7
        return z
        """,
        """
        x += y
        return x * 2
        """,
        """
        z = x * 2
        if flag:
            z += y
        return z + 1
        """,
        """
        z = x * 2
        while n > 0:
            z += y
            n -= 1
        return z
        """,
        """
        z = x * 2
        z[1] = y[0]
        return z
        """,
        """
        z = x * 2
        z[:, 1:3] = 0
        z[0, 0] = 5
        return z
        """,
        """
        z = x * 2
        z[1:] += y[:2]
        return z
        """,
        """
        z = x * 2
        z[z > 0] = 1
        return z
        """,
    ],
    **OPERANDS,
)

# Each run starts from the parameters in the file, so these overwrite `w` before they read it.
ASSIGNMENTS = cases(
    "assignment",
    [
        """
        ops.assign(w, ops.matmul(x.T, y))
        before = w * 2
        ops.assign_add(w, ops.matmul(y.T, y))
        ops.assign_sub(w, before * 0.25)
        return before, w + 1
        """,
        """
        ops.assign(w, ops.matmul(x.T, y))
        ops.scatter_nd_update(w, Tensor([[3], [0]]), x[:2])
        return w + 1
        """,
        """
        print(x[0, 0])
        return x + 1  # as x + 1
        """,
    ],
    **OPERANDS,
)

TUPLES = cases(
    "tuple",
    [
        "x + y, x - y",
        "[x + y, x * y]",
        "x * 2, (y + 1, [x - y, x * y])",
        "x, x, y + 1",
        "x + 1, Tensor([1.0, 2.0])",
        "x + 1, w",
        "{'sum': x + y, 'product': x * y}",
        "ops.split(x, 2, 1)",
        "ops.split(x, 1, 1)[-1]",
        "ops.concat(ops.split(x, 1, 1)[::-1], 0)",
        "ops.stack(ops.unstack(x, 0)[1:] + (y[0],), 1)",
    ],
    **OPERANDS,
)

DYNAMIC = cases(
    "dynamic",
    [
        "nn.Conv2d(4, 6, 3, 2)(x)",
        "nn.Conv2d(4, 6, (2, 4), (2, 3), has_bias=True)(x)",
        "nn.Conv2dTranspose(4, 6, 3, 2)(x)",
        "nn.Conv2dTranspose(4, 6, 4, 2, 'pad', 1)(x)",
        "nn.MaxPool2d(3, 2, 'same')(x)",
        "nn.AvgPool2d(3, 2, 'same')(x)",
        "nn.BatchNorm2d(4)(x)",
        "nn.GroupNorm(2, 4)(x)",
        "nn.Flatten()(x)",
        "nn.AdaptiveAvgPool2d(1)(x)",
        "x.mean((2, 3))",
        "x.reshape(x.shape[0], -1)",
        "x.reshape(x.shape[0] * x.shape[1], x.shape[2] * x.shape[3])",
        "x.reshape(x.shape[:2] + (-1,)).transpose(0, 2, 1)",
        "x[:, :, : x.shape[2] // 2, 1 : x.shape[3] - 1]",
        "x[..., -1]",
        "x[:, 1:3, ::2]",
        "x / x.shape[2]",
        "x * (x.shape[3] % 4 + 1)",
        "x * x.shape[3] ** -0.5",
        "x + ops.arange(x.shape[3]).astype(ms.float32)",
        "x + ops.ones((x.shape[2], 1), ms.float32)",
        "ops.zeros(x.shape, ms.float32) - x",
        "generated.ResizeNearestNeighborV2()(x, (x.shape[2] * 2, x.shape[3] * 2))",
        "ops.ResizeBilinearV2(False, True)(x, (x.shape[2] + 3, 7))",
        "ops.broadcast_to(v, (x.shape[0], 5))",
        "ops.tile(v, (x.shape[0], 1))",
        "ops.concat((x, x * 2), 2)",
        "ops.pad(x, (0, x.shape[3] % 2, 0, 1))",
        "nn.Dense(8, 3)(t)",
        "ops.softmax(ops.matmul(t, t.swapaxes(1, 2)), -1)",
        "nn.LayerNorm([8])(t)",
        "nn.Embedding(10, 4)(ids)",
        "nn.LSTM(8, 5, batch_first=True)(t)",
        "x + 1 if x.shape[0] > 1 else x - 1",
        "nn.AdaptiveAvgPool2d((2, 3))(x), nn.AdaptiveMaxPool2d((2, 3))(x)",
        "ops.unfold(x, 3, 1, 1, 2)",
        "mint.roll(x, (2, -1), (2, 3))  # as ms.numpy.roll(x, (2, -1), (2, 3))",
        "mint.flatten(x, 2), mint.flatten(x, 0, 1)",
        "x * (3 in x.shape), x * (list(x.shape) == [1, 4, 9, 10])",
        "x * ((x.shape[0] > 1) is True), x * ((x.shape[0] > 1) is not True)",
        "ops.zeros((tuple(range(x.shape[0])) + (2,))[1:], ms.float32)",
        "(nn.Dense(8, 8), nn.Dense(8, 8), nn.ReLU())[which](t)",
        """
        shape = list(range(1, x.shape[0] + 2))
        shape[0] = 3
        shape.append(shape[-1])
        return ops.zeros(tuple(shape), ms.float32)
        """,
        """
        z = t[:, 0]
        for i in range(t.shape[1]):
            z = z * 0.5 + t[:, i]
        return z
        """,
    ],
    x=f32((1, 3), 4, (9, 12), (10, 7)),
    t=f32((2, 1), (5, 3), 8),
    v=f32(1, 5),
    which=given("int32", 1, 0),
    ids=i32((2, 1), (5, 3), low=0),
)

PROGRAMS = [*BRANCHES, *LOOPS, *IN_PLACE, *ASSIGNMENTS, *TUPLES, *DYNAMIC]
