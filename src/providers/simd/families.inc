// One line for each file here that defines offer_NAME(node, offers), which ignores the operators of other families.
FRACTILE_FAMILY(conv)
FRACTILE_FAMILY(matmul)
