#pragma once

#include <vector>

namespace lockstep {

// How the ranks of one group lie in nodes. Each node has a run of neighbouring ranks.
//
// Where a node acts as one, each of its ranks is the agent for an equal share of the group's rows.
// That share has the rank's own row, and on nodes of one size the same rows on every node, so that
// only ranks at the same place in their nodes talk over the network.
class NodeSpans {
 public:
  // By rank of the group: the number of its node.
  explicit NodeSpans(const std::vector<int>& nodes);

  int ranks() const { return firsts_.back(); }
  int count() const { return static_cast<int>(firsts_.size()) - 1; }
  int first(int node) const { return firsts_[node]; }
  int size(int node) const { return firsts_[node + 1] - firsts_[node]; }
  int node_of(int rank) const;
  // Whether there is anything to add up inside a node before it goes to another.
  bool has_two_levels() const { return count() > 1 && count() < ranks(); }
  // How many of the group's first `ranks` ranks the node has.
  int share_of_first(int node, int ranks) const;

  int agent(int node, int row) const;
  // Ascending.
  std::vector<int> rows_of_agent(int rank) const;
  // The most that any agent of the node has.
  int most_rows(int node) const;

 private:
  std::vector<int> firsts_;  // by node, and then the number of ranks
};

}  // namespace lockstep
