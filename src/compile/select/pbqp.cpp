#include "compile/select/pbqp.hpp"

#include <algorithm>
#include <limits>
#include <set>

namespace fractile {
namespace {

using std::size_t;

constexpr size_t kLargestSearchedCore = 24;
constexpr int kSearchBudget = 2000;  // Sub-problems.

size_t cheapest(const Pbqp::Costs& costs) { return std::min_element(costs.begin(), costs.end()) - costs.begin(); }

}  // namespace

// Takes variables out of its copy of the problem one by one, and then chooses their options in reverse order.
class Pbqp::Solver {
 public:
  Solver(Pbqp problem, int& budget)
      : problem_(std::move(problem)), budget_(budget), choices_(problem_.variables_.size()) {
    for (size_t v = 0; v < choices_.size(); ++v) remaining_.insert(rank(v));
  }

  std::vector<size_t> solve() {
    while (!remaining_.empty()) {
      const auto [degree, easiest] = *remaining_.begin();
      const size_t busiest = remaining_.rbegin()->second;
      if (variable(easiest).costs.size() == 1) {
        fix(easiest, 0);
      } else if (degree <= 2) {
        reduce(easiest);
      } else if (remaining_.size() <= kLargestSearchedCore && budget_ > 0) {
        search_core(busiest);
      } else {
        fix(busiest, look_ahead(busiest));
      }
    }
    for (auto v = reduced_.rbegin(); v != reduced_.rend(); ++v) {
      Costs costs = variable(*v).costs;
      for (const auto& [neighbour, matrix] : variable(*v).edges) {
        for (size_t i = 0; i < costs.size(); ++i) costs[i] += matrix[i][choices_[neighbour]];
      }
      choices_[*v] = cheapest(costs);
    }
    return choices_;
  }

 private:
  Variable& variable(size_t v) { return problem_.variables_[v]; }
  std::pair<size_t, size_t> rank(size_t v) { return {variable(v).costs.size() == 1 ? 0 : variable(v).edges.size(), v}; }

  // Unlinks `v`, which keeps its own edges. `update` may add edges between its neighbours.
  template <class Update>
  void remove(size_t v, Update update) {
    remaining_.erase(rank(v));
    for (const auto& edge : variable(v).edges) {
      remaining_.erase(rank(edge.first));
      variable(edge.first).edges.erase(v);
    }
    update();
    for (const auto& edge : variable(v).edges) remaining_.insert(rank(edge.first));
  }

  void fix(size_t v, size_t option) {
    choices_[v] = option;
    remove(v, [&] {
      for (const auto& [neighbour, matrix] : variable(v).edges) {
        for (size_t j = 0; j < matrix[option].size(); ++j) variable(neighbour).costs[j] += matrix[option][j];
      }
    });
  }

  // A variable with at most two neighbours becomes the cost of its best option for each choice of theirs.
  void reduce(size_t v) {
    reduced_.push_back(v);
    remove(v, [&] {
      const auto& [costs, edges] = variable(v);
      if (edges.empty()) return;
      const auto& [a, to_a] = *edges.begin();
      const auto& [b, to_b] = *edges.rbegin();
      Matrix best(to_a[0].size(), Costs(to_b[0].size(), std::numeric_limits<double>::infinity()));
      for (size_t i = 0; i < costs.size(); ++i) {
        for (size_t j = 0; j < best.size(); ++j) {
          for (size_t k = 0; k < best[j].size(); ++k)
            best[j][k] = std::min(best[j][k], costs[i] + to_a[i][j] + (a == b ? 0 : to_b[i][k]));
        }
      }
      problem_.add_edge(a, b, best);
    });
  }

  size_t look_ahead(size_t v) {
    Costs costs = variable(v).costs;
    for (const auto& [neighbour, matrix] : variable(v).edges) {
      for (size_t i = 0; i < costs.size(); ++i) {
        Costs with_edge = variable(neighbour).costs;
        for (size_t j = 0; j < with_edge.size(); ++j) with_edge[j] += matrix[i][j];
        costs[i] += with_edge[cheapest(with_edge)];
      }
    }
    return cheapest(costs);
  }

  // Solves all that remains once for each option of `pivot`.
  void search_core(size_t pivot) {
    Pbqp core;
    std::map<size_t, size_t> index;
    for (const auto& entry : remaining_) index[entry.second] = core.add_variable(variable(entry.second).costs);
    for (const auto& [v, i] : index) {
      for (const auto& [neighbour, matrix] : variable(v).edges) core.variables_[i].edges[index[neighbour]] = matrix;
    }
    std::vector<size_t> best;
    for (size_t option = 0; option < variable(pivot).costs.size(); ++option, --budget_) {
      Solver branch(core, budget_);
      branch.fix(index[pivot], option);
      const std::vector<size_t> choices = branch.solve();
      if (best.empty() || core.total_cost(choices) < core.total_cost(best)) best = choices;
    }
    for (const auto& [v, i] : index) choices_[v] = best[i];
    remaining_.clear();
  }

  Pbqp problem_;
  int& budget_;
  std::vector<size_t> choices_;
  std::set<std::pair<size_t, size_t>> remaining_;  // By rank().
  std::vector<size_t> reduced_;
};

size_t Pbqp::add_variable(Costs costs) {
  variables_.push_back({std::move(costs), {}});
  return variables_.size() - 1;
}

void Pbqp::add_edge(size_t a, size_t b, const Matrix& costs) {
  const size_t rows = variables_[a].costs.size();
  const size_t columns = variables_[b].costs.size();
  if (a == b) {
    for (size_t i = 0; i < rows; ++i) variables_[a].costs[i] += costs[i][i];
    return;
  }
  Matrix& forward = variables_[a].edges.try_emplace(b, rows, Costs(columns)).first->second;
  Matrix& backward = variables_[b].edges.try_emplace(a, columns, Costs(rows)).first->second;
  for (size_t i = 0; i < rows; ++i) {
    for (size_t j = 0; j < columns; ++j) backward[j][i] = forward[i][j] += costs[i][j];
  }
}

std::vector<size_t> Pbqp::solve() const {
  int budget = kSearchBudget;
  return Solver(*this, budget).solve();
}

double Pbqp::total_cost(const std::vector<size_t>& choices) const {
  double total = 0;
  for (size_t v = 0; v < variables_.size(); ++v) {
    total += variables_[v].costs[choices[v]];
    for (const auto& [neighbour, matrix] : variables_[v].edges)
      total += neighbour > v ? matrix[choices[v]][choices[neighbour]] : 0;
  }
  return total;
}

}  // namespace fractile
