/* embed_c MODEL: prints the start of MiniLM's vector for the first token of "hello world".
 *
 *   cc embed.c $(pkg-config --cflags --libs fractile) */
#include <fractile/fractile.h>
#include <stdio.h>

int main(int argc, char** argv) {
  const int64_t shape[] = {1, 4};
  const int64_t ids[] = {101, 7592, 2088, 102};
  const int64_t ones[] = {1, 1, 1, 1};
  const int64_t zeros[] = {0, 0, 0, 0};
  const FractileTensor inputs[] = {{"input_ids", FRACTILE_INT64, 2, shape, ids},
                                   {"attention_mask", FRACTILE_INT64, 2, shape, ones},
                                   {"token_type_ids", FRACTILE_INT64, 2, shape, zeros}};
  FractileSession* session = NULL;
  FractileResults* results = NULL;
  if (argc != 2) return 2;

  FractileStatus status = fractile_session_open(argv[1], NULL, &session);
  if (status == FRACTILE_OK) status = fractile_session_run(session, inputs, 3, &results);
  if (status == FRACTILE_OK) {
    const float* vector = fractile_results_tensors(results, NULL)[0].data;
    for (int i = 0; i < 8; ++i) printf("%.6f\n", vector[i]);
  } else {
    fprintf(stderr, "%s\n", fractile_last_error());
  }
  fractile_results_destroy(results);
  fractile_session_destroy(session);
  return status == FRACTILE_OK ? 0 : 1;
}
