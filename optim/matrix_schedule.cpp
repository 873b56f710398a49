#include "optim/matrix_schedule.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

namespace lockstep {

std::vector<std::vector<MatrixOwner>> schedule_matrices(std::span<const MatrixJob> jobs,
                                                        int ranks) {
  // Among jobs of one cost the homes take turns, so that a round has many different ones.
  std::map<std::pair<int64_t, int>, int> turns;
  std::vector<std::tuple<int64_t, int, int, size_t>> order;
  for (size_t job = 0; job < jobs.size(); ++job) {
    const auto [cost, home] = jobs[job];
    order.emplace_back(-cost, turns[{cost, home}]++, home, job);
  }
  std::ranges::sort(order);

  std::vector<std::vector<MatrixOwner>> rounds;
  for (size_t first = 0; first < order.size(); first += ranks) {
    std::vector<MatrixOwner>& round = rounds.emplace_back();
    std::vector<bool> busy(ranks);
    std::vector<size_t> away;
    for (size_t place = first; place < std::min(first + ranks, order.size()); ++place) {
      const size_t job = std::get<size_t>(order[place]);
      if (busy[jobs[job].home]) {
        away.push_back(job);
      } else {
        busy[jobs[job].home] = true;
        round.push_back({job, jobs[job].home});
      }
    }
    int rank = 0;
    for (const size_t job : away) {
      while (busy[rank]) ++rank;
      round.push_back({job, rank++});
    }
  }
  return rounds;
}

}  // namespace lockstep
