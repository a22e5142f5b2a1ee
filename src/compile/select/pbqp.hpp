#pragma once

#include <cstddef>
#include <map>
#include <vector>

namespace fractile {

// A partitioned boolean quadratic problem: choose one option per variable so that the sum of the options' own costs
// and of the costs between pairs is least.
class Pbqp {
 public:
  // Stands for a forbidden combination, and keeps sums finite.
  static constexpr double kForbidden = 1e30;
  using Costs = std::vector<double>;
  using Matrix = std::vector<Costs>;

  std::size_t add_variable(Costs costs);
  // costs[i][j] is paid if `a` takes option i and `b` option j.
  void add_edge(std::size_t a, std::size_t b, const Matrix& costs);

  // Exact where chains and residual blocks reduce the problem to a small core, which is then searched. In a larger
  // core, the variables with most neighbours are first fixed by looking one step ahead.
  std::vector<std::size_t> solve() const;
  double total_cost(const std::vector<std::size_t>& choices) const;

 private:
  struct Variable {
    Costs costs;
    std::map<std::size_t, Matrix> edges;  // By neighbour. The rows are this variable's options.
  };
  class Solver;

  std::vector<Variable> variables_;
};

}  // namespace fractile
