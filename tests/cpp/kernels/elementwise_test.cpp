#include "kernels/vector/elementwise.hpp"

#include <functional>

#include "kernels/expected.hpp"

namespace fractile::kernels::numbers {
namespace {

// Checks a program of two inputs on every pair of some ordinary and some awkward values.
void expect_function(const std::function<void(ElementwiseProgram&, int, int)>& build,
                     const std::function<double(double, double)>& function, bool awkward = true) {
  std::vector<float> values = {0, -0.0F, 1e-4F, 0.3F, 0.5F, -0.5F, 1, -1, 2.5F, -1.7F, 3.5F, -6, 20, -30, 100, -200};
  if (awkward) values.insert(values.end(), {1e5F, -1e30F, INFINITY, -INFINITY});
  values.push_back(NAN);
  const int64_t n = std::ssize(values);
  ElementwiseProblem problem{.shape = {n, n}, .input_strides = {{1, 0}, {0, 1}}, .output_strides = {n, 1}};
  const int first = problem.program.input();
  build(problem.program, first, problem.program.input());
  SCOPED_TRACE(problem.program.steps().back().function);
  Expected expected(n * n);
  for (int64_t i = 0; i < n * n; ++i) expected[i] = function(values[i / n], values[i % n]);
  on_each_isa([&] {
    const Buffer output(n * n);
    const void* inputs[] = {values.data(), values.data()};
    Elementwise(problem, Threads()).run(inputs, output.data());
    EXPECT_TRUE(expected.matches(output, 2e-6));
  });
}

void expect_unary(std::string_view op, double (*function)(double)) {
  for (bool awkward : {false, true}) {
    expect_function([&](ElementwiseProgram& program, int x, int) { program.apply(op, {x}); },
                    [&](double x, double) { return function(x); }, awkward);
  }
}

void expect_binary(std::string_view op, const std::function<double(double, double)>& function) {
  expect_function([&](ElementwiseProgram& program, int a, int b) { program.apply(op, {a, b}); }, function);
}

TEST(Elementwise, UnaryOperators) {
  expect_unary("Neg", [](double x) { return -x; });
  expect_unary("Abs", std::abs);
  expect_unary("Sign", [](double x) { return x > 0 ? 1 : x < 0 ? -1 : x; });
  expect_unary("Floor", std::floor);
  expect_unary("Ceil", std::ceil);
  expect_unary("Round", std::nearbyint);
  expect_unary("Sqrt", std::sqrt);
  expect_unary("Reciprocal", [](double x) { return 1 / x; });
  expect_unary("Exp", std::exp);
  expect_unary("Expm1", std::expm1);
  expect_unary("Log", std::log);
  expect_unary("Erf", std::erf);
  expect_unary("Sin", std::sin);
  expect_unary("Cos", std::cos);
  expect_unary("Atan", std::atan);
  expect_unary("Softplus", [](double x) { return x > 50 ? x : std::log1p(std::exp(x)); });
  expect_unary("IsNaN", [](double x) { return std::isnan(x) ? 1.0 : 0.0; });
}

TEST(Elementwise, PeriodicFunctionsOfOrdinaryAngles) {
  run_trials(2, [](Random& random, Threads threads) {
    const Buffer x(500, random);
    const Buffer y(x.size());
    ElementwiseProblem p{.shape = {x.size()}, .input_strides = {{1}}, .output_strides = {1}};
    const int angle = p.program.apply("Mul", {p.program.input(), p.program.constant(32768)});
    p.program.apply("Sub", {p.program.apply("Sin", {angle}), p.program.apply("Cos", {angle})});
    const void* inputs[] = {x.data()};
    Elementwise(p, threads).run(inputs, y.data());
    Expected expected(y.size());
    for (int64_t i = 0; i < y.size(); ++i) {
      expected[i] = std::sin(32768.0 * x.data()[i]) - std::cos(32768.0 * x.data()[i]);
    }
    EXPECT_TRUE(expected.matches(y, 2e-6));
  });
}

TEST(Elementwise, PowersOverTheWholeRange) {
  run_trials(2, [](Random& random, Threads threads) {
    const Buffer x(3000, random);
    const Buffer y(x.size(), random);
    const Buffer z(x.size());
    for (int64_t i = 0; i < x.size(); ++i) {
      y.data()[i] *= 8;
      x.data()[i] = std::exp2(x.data()[i] * 120 / std::max(1.0F, std::abs(y.data()[i])));
    }
    ElementwiseProblem p{.shape = {x.size()}, .input_strides = {{1}, {1}}, .output_strides = {1}};
    p.program.apply("Pow", {p.program.input(), p.program.input()});
    const void* inputs[] = {x.data(), y.data()};
    Elementwise(p, threads).run(inputs, z.data());
    for (int64_t i = 0; i < x.size(); ++i)
      ASSERT_NEAR(z.data()[i] / std::pow(double{x.data()[i]}, double{y.data()[i]}), 1, 1e-6);
  });
}

TEST(Elementwise, BinaryOperators) {
  expect_binary("Add", std::plus());
  expect_binary("Sub", std::minus());
  expect_binary("Mul", std::multiplies());
  expect_binary("Div", std::divides());
  expect_binary("Min", [](double a, double b) { return -max_or_nan(-a, -b); });
  expect_binary("Max", max_or_nan);
  expect_binary("PRelu", [](double a, double b) { return a < 0 ? a * b : a; });
  expect_binary("Pow", [](double a, double b) { return std::pow(a, b); });
  expect_binary("Less", std::less());
  expect_binary("LessOrEqual", std::less_equal());
  expect_binary("Equal", std::equal_to());
}

TEST(Elementwise, ComposedFunctions) {
  for (int kind = 0; kind <= static_cast<int>(Activation::Kind::kGeluTanh); ++kind) {
    const Activation activation{static_cast<Activation::Kind>(kind), 0.25F, 0.75F};
    expect_function([&](ElementwiseProgram& program, int x, int) { program.activate(activation, x); },
                    [&](double x, double) { return activate(activation, x); });
  }
  for (float exponent : {-2.0F, -1.0F, 0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F}) {
    expect_function([&](ElementwiseProgram& program, int x, int) { program.power(x, exponent); },
                    [&](double x, double) { return std::pow(x, exponent); });
  }
  expect_function(
      [](ElementwiseProgram& program, int x, int) {
        program.apply("Elu", {x, program.constant(2)});
      },
      [](double x, double) { return x < 0 ? 2 * std::expm1(x) : x; });
  expect_function([](ElementwiseProgram& program, int, int) { program.constant(3); }, [](double, double) { return 3; });
  expect_function([](ElementwiseProgram&, int, int) {}, [](double, double b) { return b; });
}

// Dense strides, but for gaps after some axes and, if allowed, for some that repeat. Returns the buffer's size too.
std::pair<Shape, int64_t> random_strides(Random& random, const Shape& shape, bool may_broadcast, bool may_skip_lanes) {
  Shape strides = shape;
  int64_t size = may_skip_lanes && random.chance(8) ? 2 : 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = may_broadcast && random.chance(3) ? 0 : size;
    if (strides[axis] != 0) size = size * shape[axis] + (random.chance(8) ? 1 : 0);
  }
  return {strides, size};
}

TEST(Elementwise, FollowsStridesAndZeroesPadding) {
  run_trials(250, [](Random& random, Threads threads) {
    ElementwiseProblem p;
    for (int64_t rank = random.between(0, 4); rank > 0; --rank) {
      p.shape.push_back(p.shape.product() > 500 ? 2 : random.pick({0, 1, 1, 2, 3, 4, 8, 16, 17, 49, 70, 1100}));
      if (p.shape.product() > 20'000) p.shape.back() = 16;
    }
    if (p.shape.size() > 2 && random.chance(2)) p.padding = BlockPadding{1, random.between(0, p.shape.back())};
    const bool in_place = random.chance(3);
    const auto [y_strides, y_size] = random_strides(random, p.shape, false, !p.padding);
    const auto [a_strides, a_size] = random_strides(random, p.shape, true, true);
    const auto [b_strides, b_size] = random_strides(random, p.shape, true, true);
    p.input_strides = {in_place ? y_strides : a_strides, b_strides};
    p.output_strides = y_strides;
    const int x = p.program.input();
    p.program.apply(
        "Sub", {p.program.apply("Mul", {x, p.program.apply("Add", {p.program.input(), p.program.constant(2)})}), x});

    const Buffer a(a_size, random);
    const Buffer b(b_size, random);
    const Buffer y(y_size);
    Expected expected(y_size);
    Shape index = Shape::filled(p.shape.size(), 0);
    for (int64_t left = p.shape.product(); left > 0; --left, next_index(index, p.shape)) {
      const float value = a.data()[offset_of(index, a_strides)];
      if (in_place) y.data()[offset_of(index, y_strides)] = value;
      const bool is_padding = p.padding && index[1] == p.shape[1] - 1 && index.back() >= p.padding->used_lanes;
      expected[offset_of(index, y_strides)] = is_padding ? 0 : value * (b.data()[offset_of(index, b_strides)] + 1.0);
    }
    const void* inputs[] = {in_place ? y.data() : a.data(), b.data()};
    Elementwise(p, threads).run(inputs, y.data());
    EXPECT_TRUE(expected.matches(y, 1e-6));
  });
}

}  // namespace
}  // namespace fractile::kernels::numbers
