/* The C ABI by which a shared library adds operators and kernels to Fractile. docs/plugins.md is its manual.
 *
 * Every function may be called from many threads at once. One that returns a string returns NULL for success, or a
 * message that stays valid until that thread next calls the plugin. None may throw. */
#ifndef FRACTILE_PLUGIN_H_
#define FRACTILE_PLUGIN_H_

#include <stddef.h>
#include <stdint.h>

#include "fractile/fractile.h"

#ifdef __cplusplus
extern "C" {
#endif

#define FRACTILE_PLUGIN_ABI_VERSION 1
#define FRACTILE_PLUGIN_MAX_RANK 20

/* The kinds of attribute, numbered as in ONNX. */
enum {
  FRACTILE_PLUGIN_FLOAT = 1,
  FRACTILE_PLUGIN_INT = 2,
  FRACTILE_PLUGIN_STRING = 3,
  FRACTILE_PLUGIN_FLOATS = 6,
  FRACTILE_PLUGIN_INTS = 7
};

/* While a model loads, an extent that only a run can tell is negative, so test before doing arithmetic on one. A shape
 * rule copies such an extent to say that an output has the same, and writes -1 for one that it cannot tell. */
typedef struct FractilePluginShape {
  int32_t rank;
  int64_t extents[FRACTILE_PLUGIN_MAX_RANK];
} FractilePluginShape;

typedef struct FractilePluginTensor {
  int32_t dtype;              /* 0 for an absent optional input. */
  FractilePluginShape shape;  /* As the model sees it. */
  FractilePluginShape stored; /* In the kernel's format, with padding. Set for cost_ns, workspace_bytes and launch. */
} FractilePluginTensor;

typedef struct FractilePluginAttribute {
  const char* name;
  int32_t kind;
  size_t count; /* Of the numbers, or of the string's bytes. */
  const int64_t* ints;
  const float* floats;
  const char* string;
} FractilePluginAttribute;

/* It is valid during the call that receives it. */
typedef struct FractilePluginNode {
  const FractilePluginTensor* inputs;
  size_t input_count;
  const FractilePluginTensor* outputs; /* NULL in a shape rule. */
  size_t output_count;
  const FractilePluginAttribute* attributes;
  size_t attribute_count;
} FractilePluginNode;

typedef struct FractilePluginAttributeRule {
  const char* name;
  int32_t kind;
  int32_t is_required;
} FractilePluginAttributeRule;

/* An operator that Fractile lacks. */
typedef struct FractilePluginOperator {
  const char* name; /* Led by its domain: "com.example.Shift". */
  size_t min_inputs;
  size_t max_inputs;
  size_t max_outputs;
  const int32_t* output_dtypes; /* max_outputs of them. 0, or NULL for all, is the dtype of input 0. */
  const FractilePluginAttributeRule* attributes;
  size_t attribute_count;
  /* Checks the node, and fills in node->output_count shapes. It runs at load, and again at each new set of shapes. */
  const char* (*infer)(const FractilePluginNode* node, FractilePluginShape* outputs);
} FractilePluginOperator;

/* How a kernel holds one input or output. It is dense, and in host memory. */
typedef struct FractilePluginPort {
  int32_t dtype;      /* 0 for the one that the model gives it. */
  const char* format; /* "NC1HWC0", say, or NULL for plain row-major order. */
} FractilePluginPort;

/* One signature of an operator, the plugin's or Fractile's, and the code for it. */
typedef struct FractilePluginKernel {
  const char* op;
  const char* name;
  /* The last port of a list stands for any further ones, and an empty list for {0, NULL}. */
  const FractilePluginPort* inputs;
  size_t input_count;
  const FractilePluginPort* outputs;
  size_t output_count;
  /* Optional. The reason why it cannot run this node, or NULL. */
  const char* (*decline)(const FractilePluginNode* node);
  /* Optional. With it the kernel competes with Fractile's own; without it, it replaces them. */
  double (*cost_ns)(const FractilePluginNode* node);
  /* Optional. The workspace is aligned to 64 bytes, and keeps nothing from launch to launch. */
  size_t (*workspace_bytes)(const FractilePluginNode* node);
  /* Writes all of each output, with zeros in a format's padding, and no input. Tensors are aligned to their elements.
   * `stream` is NULL on the host, where the work must be done when this returns. */
  const char* (*launch)(const FractilePluginNode* node, const void* const* inputs, void* workspace,
                        void* const* outputs, void* stream);
} FractilePluginKernel;

typedef struct FractilePlugin {
  uint32_t abi_version; /* FRACTILE_PLUGIN_ABI_VERSION. It comes first in every version. */
  const char* name;
  const FractilePluginOperator* operators;
  size_t operator_count;
  const FractilePluginKernel* kernels;
  size_t kernel_count;
} FractilePlugin;

/* The one function that a plugin exports. What it returns must last as long as the library. */
__attribute__((visibility("default"))) const FractilePlugin* fractile_plugin(void);

#ifdef __cplusplus
}
#endif

#endif /* FRACTILE_PLUGIN_H_ */
