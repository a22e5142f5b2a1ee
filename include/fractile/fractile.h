/* Fractile's C interface. docs/api.md describes it.
 *
 * A function that can fail returns a status, and fractile_last_error() then says why. Any number of threads may use one
 * session at once. */
#ifndef FRACTILE_FRACTILE_H_
#define FRACTILE_FRACTILE_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum FractileStatus {
  FRACTILE_OK = 0,
  FRACTILE_INVALID_MODEL = 1,
  FRACTILE_UNSUPPORTED = 2,
  FRACTILE_INVALID_ARGUMENT = 3,
  FRACTILE_OUT_OF_MEMORY = 4,
  FRACTILE_IO = 5,
  FRACTILE_RUNTIME = 6,
  FRACTILE_CANCELLED = 7
} FractileStatus;

/* A dtype is ONNX's number for it. These are the common ones. */
enum {
  FRACTILE_FLOAT32 = 1,
  FRACTILE_UINT8 = 2,
  FRACTILE_INT8 = 3,
  FRACTILE_INT32 = 6,
  FRACTILE_INT64 = 7,
  FRACTILE_STRING = 8, /* Each element is a `const char*` to UTF-8 that ends in a zero byte. */
  FRACTILE_BOOL = 9,
  FRACTILE_FLOAT16 = 10,
  FRACTILE_FLOAT64 = 11,
  FRACTILE_BFLOAT16 = 16
};

/* A dense, row-major array, or the type of an input or output. A type has no data; in it an open extent is -1, and
 * so is an open rank. */
typedef struct FractileTensor {
  const char* name;
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  const void* data;
} FractileTensor;

typedef struct FractileOptions FractileOptions;
typedef struct FractileSession FractileSession;
typedef struct FractileResults FractileResults;
typedef struct FractileGenerator FractileGenerator;
typedef struct FractileGenerateOptions FractileGenerateOptions;
typedef struct FractileGeneration FractileGeneration;

#pragma GCC visibility push(default)

const char* fractile_version(void);
/* Of this thread's latest failure. It is valid until the next. */
const char* fractile_last_error(void);

FractileStatus fractile_options_create(FractileOptions** options);
/* The keys are the command's options without their dashes: "target", "threads", "precision", "no-fuse", "plugin",
 * "external-data", "seed", "map-weights", "verify", "precision-mode", "overflow-mode" and "streams", and "keep-dtype"
 * with one entry. A flag takes "1" or "0". "plugin" and "keep-dtype" add to a list. */
FractileStatus fractile_options_set(FractileOptions* options, const char* key, const char* value);
FractileStatus fractile_options_set_shape(FractileOptions* options, const char* input, const int64_t* shape,
                                          size_t rank);
void fractile_options_destroy(FractileOptions* options);

/* From an ONNX, MindIR or plan file, or from a copy of its contents. `options` may be NULL. */
FractileStatus fractile_session_open(const char* path, const FractileOptions* options, FractileSession** session);
FractileStatus fractile_session_open_bytes(const void* bytes, size_t size, const FractileOptions* options,
                                           FractileSession** session);
void fractile_session_destroy(FractileSession* session);

/* Arrays that live as long as the session. */
const FractileTensor* fractile_session_inputs(const FractileSession* session, size_t* count);
const FractileTensor* fractile_session_outputs(const FractileSession* session, size_t* count);

/* Inputs are found by name and never written, and only strings are copied. A sequence is its elements under one name,
 * in order. A map is its keys and then its values under one name, each of shape [K]. */
FractileStatus fractile_session_run(const FractileSession* session, const FractileTensor* inputs, size_t input_count,
                                    FractileResults** results);
/* Ends the runs in progress, which return FRACTILE_CANCELLED. */
void fractile_session_cancel(const FractileSession* session);
FractileStatus fractile_session_save(const FractileSession* session, const char* path);
FractileStatus fractile_session_trim(const FractileSession* session);

/* The outputs in the model's order, which live as long as the results do. A sequence is its elements under one name,
 * and an absent optional is left out. N maps with the same keys are the keys [K] and then the values [N, K]. */
const FractileTensor* fractile_results_tensors(const FractileResults* results, size_t* count);
void fractile_results_destroy(FractileResults* results);

/* A language model, from its folder, one of its files or a plan. docs/generation.md describes it. `options` may be
 * NULL, and a `max_length` of 0 is the model's whole context. Any number of threads may use one generator at once. */
FractileStatus fractile_generator_open(const char* path, const FractileOptions* options, int64_t max_length,
                                       FractileGenerator** generator);
/* Writes a plan that also carries the folder's settings, tokenizer and chat template. */
FractileStatus fractile_generator_save(const FractileGenerator* generator, const char* path);
void fractile_generator_destroy(FractileGenerator* generator);
/* Ends the calls in progress, its generations' too, which return FRACTILE_CANCELLED. */
void fractile_generator_cancel(const FractileGenerator* generator);

FractileStatus fractile_generate_options_create(FractileGenerateOptions** options);
/* The keys are "max-tokens", "temperature", "top-k", "top-p", "repetition-penalty", "seed" and "no-draft". */
FractileStatus fractile_generate_options_set(FractileGenerateOptions* options, const char* key, const char* value);
/* The tokens that end a generation, in place of the model's own. */
FractileStatus fractile_generate_options_set_stop(FractileGenerateOptions* options, const int64_t* tokens,
                                                  size_t count);
void fractile_generate_options_destroy(FractileGenerateOptions* options);

/* Starts to continue a prompt. `options` may be NULL. A generation is for one thread at a time. */
FractileStatus fractile_generator_generate(const FractileGenerator* generator, const int64_t* prompt, size_t length,
                                           const FractileGenerateOptions* options, FractileGeneration** generation);
/* Computes the next token. It is -1 at the end. */
FractileStatus fractile_generation_next(FractileGeneration* generation, int64_t* token);
void fractile_generation_destroy(FractileGeneration* generation);

/* The results are one int64 vector for each prompt, each named "tokens". */
FractileStatus fractile_generator_generate_batch(const FractileGenerator* generator, const int64_t* const* prompts,
                                                 const size_t* lengths, size_t count,
                                                 const FractileGenerateOptions* options, FractileResults** results);
/* The result is "logits", which is float32 with one row for each token. */
FractileStatus fractile_generator_logits(const FractileGenerator* generator, const int64_t* tokens, size_t length,
                                         FractileResults** results);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
