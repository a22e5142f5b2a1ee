// embed_cpp MODEL: prints the start of MiniLM's vector for the first token of "hello world".
#include <cstdio>
#include <fractile/fractile.hpp>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const std::vector<std::int64_t> ids{101, 7592, 2088, 102};
  const std::vector<std::int64_t> ones(ids.size(), 1);
  const std::vector<std::int64_t> zeros(ids.size(), 0);
  const std::vector<std::int64_t> shape{1, std::ssize(ids)};
  const auto borrow = [&](const std::vector<std::int64_t>& values) {
    return fractile::Tensor::borrow(fractile::DType::kInt64, shape, values.data());
  };
  try {
    const fractile::Session session(argv[1], {.threads = 2});
    const fractile::NamedData outputs =
        session.run({{"input_ids", borrow(ids)}, {"attention_mask", borrow(ones)}, {"token_type_ids", borrow(zeros)}});
    for (const float value : outputs.at("last_hidden_state").tensor().elements<float>().first(8))
      std::printf("%.6f\n", value);
  } catch (const fractile::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
