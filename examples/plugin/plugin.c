/* A plugin that adds the operator com.example.Roll, and replaces Fractile's kernels for Softsign.
 *
 *   cc -shared -fPIC -O2 -I include examples/plugin/plugin.c -o libexample_plugin.so
 *   fractile run model.onnx --plugin ./libexample_plugin.so -i x=x.npy
 */
#include <fractile/plugin.h>
#include <math.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static int64_t element_count(const FractilePluginShape* shape) {
  int64_t count = 1;
  for (int32_t axis = 0; axis < shape->rank; ++axis) count *= shape->extents[axis];
  return count;
}

/* Roll rotates the last axis by `shift` places. */
static const char* roll_infer(const FractilePluginNode* node, FractilePluginShape* outputs) {
  if (node->inputs[0].shape.rank == 0) return "the input must have an axis, but is a scalar";
  outputs[0] = node->inputs[0].shape;
  return NULL;
}

static int64_t row_length(const FractilePluginNode* node) {
  return node->inputs[0].shape.extents[node->inputs[0].shape.rank - 1];
}

/* A row written twice holds each of its rotations. */
static size_t roll_workspace_bytes(const FractilePluginNode* node) {
  return 2 * (size_t)row_length(node) * sizeof(float);
}

static const char* roll_launch(const FractilePluginNode* node, const void* const* inputs, void* workspace,
                               void* const* outputs, void* stream) {
  (void)stream;
  const int64_t length = row_length(node);
  const int64_t count = element_count(&node->inputs[0].shape);
  const int64_t shift = (node->attributes[0].ints[0] % length + length) % length;
  const size_t row_bytes = (size_t)length * sizeof(float);
  float* twice = workspace;
  for (int64_t start = 0; start < count; start += length) {
    memcpy(twice, (const float*)inputs[0] + start, row_bytes);
    memcpy(twice + length, twice, row_bytes);
    memcpy((float*)outputs[0] + start, twice + length - shift, row_bytes);
  }
  return NULL;
}

/* It runs over the padding of a format too, which stays zero. So it serves for any format. */
static const char* softsign_launch(const FractilePluginNode* node, const void* const* inputs, void* workspace,
                                   void* const* outputs, void* stream) {
  (void)workspace;
  (void)stream;
  const float* x = inputs[0];
  float* y = outputs[0];
  const int64_t count = element_count(&node->inputs[0].stored);
  for (int64_t i = 0; i < count; ++i) y[i] = x[i] / (1 + fabsf(x[i]));
  return NULL;
}

static const FractilePluginAttributeRule kRollAttributes[] = {{"shift", FRACTILE_PLUGIN_INT, 1}};

static const FractilePluginOperator kOperators[] = {
    {"com.example.Roll", 1, 1, 1, NULL, kRollAttributes, COUNT(kRollAttributes), roll_infer},
};

static const FractilePluginPort kPlain = {FRACTILE_FLOAT32, NULL};
static const FractilePluginPort kBlocked = {FRACTILE_FLOAT32, "NC1HWC0"};

static const FractilePluginKernel kKernels[] = {
    {"com.example.Roll", "roll", &kPlain, 1, &kPlain, 1, NULL, NULL, roll_workspace_bytes, roll_launch},
    {"Softsign", "softsign", &kPlain, 1, &kPlain, 1, NULL, NULL, NULL, softsign_launch},
    {"Softsign", "softsign_blocked", &kBlocked, 1, &kBlocked, 1, NULL, NULL, NULL, softsign_launch},
};

const FractilePlugin* fractile_plugin(void) {
  static const FractilePlugin plugin = {
      FRACTILE_PLUGIN_ABI_VERSION, "example", kOperators, COUNT(kOperators), kKernels, COUNT(kKernels),
  };
  return &plugin;
}
