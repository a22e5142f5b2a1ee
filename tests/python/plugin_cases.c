/* The plugin of test_plugins.py. Each macro below can be defined otherwise, to make a faulty one. */
#include <fractile/plugin.h>
#include <string.h>

#ifndef ABI
#define ABI FRACTILE_PLUGIN_ABI_VERSION
#endif
#ifndef FORMAT
#define FORMAT "NC1HWC0"
#endif
#ifndef NEW_OP
#define NEW_OP "test.Lanes"
#endif
#ifndef OVERRIDDEN_OP
#define OVERRIDDEN_OP "LeakyRelu"
#endif
#ifndef DTYPE
#define DTYPE FRACTILE_FLOAT32
#endif
#ifndef LAUNCH
#define LAUNCH marked_launch
#endif
#ifndef COST
#define COST -1 /* For no cost function. */
#endif
#ifndef EXTRA_RANK
#define EXTRA_RANK 0
#endif

static int64_t element_count(const FractilePluginShape* shape) {
  int64_t count = 1;
  for (int32_t axis = 0; axis < shape->rank; ++axis) count *= shape->extents[axis];
  return count;
}

/* Lanes gives the bits of its input as the kernel received them, in one row for each image, and then their number. */
static const char* lanes_infer(const FractilePluginNode* node, FractilePluginShape* outputs) {
  const int64_t* x = node->inputs[0].shape.extents;
  if (node->inputs[0].shape.rank != 4) return "the input must be an image";
  const int is_known = x[1] >= 0 && x[2] >= 0 && x[3] >= 0;
  outputs[0] = (FractilePluginShape){2 + EXTRA_RANK, {x[0], is_known ? (x[1] + 15) / 16 * 16 * x[2] * x[3] : -1}};
  if (node->output_count > 1) outputs[1].rank = 0;
  return NULL;
}

static const char* lanes_launch(const FractilePluginNode* node, const void* const* inputs, void* workspace,
                                void* const* outputs, void* stream) {
  (void)workspace;
  if (stream != NULL) return "it runs on the host";
  const int64_t count = element_count(&node->inputs[0].stored);
  memcpy(outputs[0], inputs[0], (size_t)count * 2);
  if (node->output_count > 1) *(int64_t*)outputs[1] = count;
  return NULL;
}

static const char* marked_decline(const FractilePluginNode* node) {
  return node->inputs[0].shape.rank == 1 ? "it takes no vectors" : NULL;
}

static double marked_cost(const FractilePluginNode* node) {
  return COST * (double)element_count(&node->inputs[0].stored);
}

/* Gives x + alpha, so that a test can tell it from Fractile's kernel, and fails on 13. */
static const char* marked_launch(const FractilePluginNode* node, const void* const* inputs, void* workspace,
                                 void* const* outputs, void* stream) {
  (void)workspace;
  (void)stream;
  const float* x = inputs[0];
  if (x[0] == 13) return "13 is unlucky";
  if (strcmp(node->attributes[0].name, "alpha") != 0) return "alpha is missing";
  for (int64_t i = 0; i < element_count(&node->inputs[0].shape); ++i) {
    ((float*)outputs[0])[i] = x[i] + node->attributes[0].floats[0];
  }
  return NULL;
}

static const int32_t kDtypes[] = {4 /* uint16 */, FRACTILE_INT64};
static const FractilePluginOperator kOperator = {NEW_OP, 1, 1, 2, kDtypes, NULL, 0, lanes_infer};
static const FractilePluginPort kBlockedHalves = {FRACTILE_FLOAT16, FORMAT};
static const FractilePluginPort kFloats = {DTYPE, NULL};
static const FractilePluginKernel kKernels[] = {
    {NEW_OP, "lanes", &kBlockedHalves, 1, NULL, 0, NULL, NULL, NULL, lanes_launch},
    {OVERRIDDEN_OP, "marked", &kFloats, 1, &kFloats, 1, marked_decline, COST < 0 ? NULL : marked_cost, NULL, LAUNCH},
};

const FractilePlugin* fractile_plugin(void) {
  static const FractilePlugin plugin = {ABI, "cases", &kOperator, 1, kKernels, 2};
  return &plugin;
}
