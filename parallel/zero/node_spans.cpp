#include "parallel/zero/node_spans.h"

#include <algorithm>

#include "core/integers.h"

namespace lockstep {

NodeSpans::NodeSpans(const std::vector<int>& nodes) {
  const int ranks = narrow<int>(nodes.size());
  for (int rank = 0; rank < ranks; ++rank) {
    if (rank == 0 || nodes[rank] != nodes[rank - 1]) firsts_.push_back(rank);
  }
  firsts_.push_back(ranks);
}

int NodeSpans::node_of(int rank) const {
  return narrow<int>(std::ranges::upper_bound(firsts_, rank) - firsts_.begin()) - 1;
}

int NodeSpans::share_of_first(int node, int ranks) const {
  return std::clamp(ranks - first(node), 0, size(node));
}

int NodeSpans::agent(int node, int row) const {
  const int agents = size(node);
  return first(node) + (row % agents - first(node) % agents + agents) % agents;
}

std::vector<int> NodeSpans::rows_of_agent(int rank) const {
  const int agents = size(node_of(rank));
  std::vector<int> rows;
  for (int row = rank % agents; row < ranks(); row += agents) rows.push_back(row);
  return rows;
}

int NodeSpans::most_rows(int node) const { return narrow<int>(ceil_div(ranks(), size(node))); }

}  // namespace lockstep
