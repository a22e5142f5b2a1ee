// One line for each file here that defines offer_NAME(node, offers), which ignores the operators of other families.
FRACTILE_FAMILY(attention)
FRACTILE_FAMILY(conv)
FRACTILE_FAMILY(elementwise)
FRACTILE_FAMILY(matmul)
FRACTILE_FAMILY(normalization)
FRACTILE_FAMILY(pool)
FRACTILE_FAMILY(reduce)
FRACTILE_FAMILY(resize)
