#include "parallel/pipeline/schedule.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "core/error.h"
#include "core/integers.h"

namespace lockstep {
namespace {

constexpr int64_t duration(const Action& action) { return action.kind == Action::forward ? 1 : 2; }

// Micro-steps go through the chunks in groups of like size, each at least as large as the pipeline
// is deep, so that the first rank has work until a group's first micro-step comes back to it.
std::vector<Action> passes_in_order(Action::Kind kind, PipelineShape shape, int64_t micro_steps,
                                    int64_t groups) {
  std::vector<Action> passes;
  for (int64_t group = 0; group < groups; ++group) {
    for (int turn = 0; turn < shape.chunks; ++turn) {
      const int chunk = kind == Action::forward ? turn : shape.chunks - 1 - turn;
      for (int64_t micro_step = micro_steps * group / groups;
           micro_step < micro_steps * (group + 1) / groups; ++micro_step) {
        passes.push_back({kind, micro_step, chunk});
      }
    }
  }
  return passes;
}

// Some forward passes fill the pipeline; from then on each is followed by a backward pass.
std::vector<Action> actions_of(PipelineShape shape, int rank, int64_t micro_steps,
                               bool with_backward) {
  const int64_t groups = std::max<int64_t>(1, micro_steps / shape.ranks);
  std::vector<Action> forwards = passes_in_order(Action::forward, shape, micro_steps, groups);
  if (!with_backward) return forwards;
  const std::vector<Action> backwards =
      passes_in_order(Action::backward, shape, micro_steps, groups);
  const int64_t later_ranks = shape.ranks - 1 - rank;
  const int64_t filling =
      shape.chunks == 1 ? later_ranks
                        : 2 * later_ranks + (shape.chunks - 1) * ceil_div(micro_steps, groups);
  const int64_t count = std::ssize(forwards);
  const int64_t ahead = std::min(filling, count);
  std::vector<Action> actions;
  for (int64_t turn = 0; turn < count + ahead; ++turn) {
    if (turn < count) actions.push_back(forwards[turn]);
    if (turn >= ahead) actions.push_back(backwards[turn - ahead]);
  }
  return actions;
}

// When each action of each rank ends, if it starts as soon as it can.
class Timetable {
 public:
  Timetable(PipelineShape shape, int64_t micro_steps, bool with_backward)
      : shape_(shape),
        micro_steps_(micro_steps),
        ends_(2 * micro_steps * shape.stages(), kUnknown) {
    std::vector<std::vector<Action>> actions(shape.ranks);
    for (int rank = 0; rank < shape.ranks; ++rank) {
      actions[rank] = actions_of(shape, rank, micro_steps, with_backward);
    }
    std::vector<size_t> done(shape.ranks);
    std::vector<int64_t> clocks(shape.ranks);
    for (size_t left = actions.size() * actions.front().size(); left > 0;) {
      const size_t before = left;
      for (int rank = 0; rank < shape.ranks; ++rank) {
        for (; done[rank] < actions[rank].size(); ++done[rank], --left) {
          const Action& action = actions[rank][done[rank]];
          const int64_t arrival = input_time(rank, action).value_or(0);
          if (arrival == kUnknown) break;
          clocks[rank] = std::max(clocks[rank], arrival) + duration(action);
          ends_[slot(stage_of(rank, action), action)] = clocks[rank];
        }
      }
      require(left < before, "the pipeline's schedule waits for itself");
    }
    length_ = std::ranges::max(clocks);
  }

  int64_t length() const { return length_; }
  int64_t end(int rank, const Action& action) const {
    return ends_[slot(stage_of(rank, action), action)];
  }
  // When another stage has made the action's input; none at the ends of the chain.
  std::optional<int64_t> input_time(int rank, const Action& action) const {
    const int source = stage_of(rank, action) - direction(action);
    return is_stage(source) ? std::optional(ends_[slot(source, action)]) : std::nullopt;
  }
  bool passes_on(int rank, const Action& action) const {
    return is_stage(stage_of(rank, action) + direction(action));
  }

 private:
  static constexpr int64_t kUnknown = -1;

  static int direction(const Action& action) { return action.kind == Action::forward ? 1 : -1; }
  bool is_stage(int stage) const { return stage >= 0 && stage < shape_.stages(); }
  int stage_of(int rank, const Action& action) const { return action.chunk * shape_.ranks + rank; }
  size_t slot(int stage, const Action& action) const {
    return (stage * micro_steps_ + action.micro_step) * 2 + action.kind;
  }

  PipelineShape shape_;
  int64_t micro_steps_;
  std::vector<int64_t> ends_;
  int64_t length_ = 0;
};

}  // namespace

std::vector<Instruction> schedule_step(PipelineShape shape, int rank, int64_t micro_steps,
                                       bool with_backward) {
  require(shape.ranks > 1 || shape.chunks == 1, "one rank has nothing to interleave with");
  const Timetable timetable(shape, micro_steps, with_backward);
  // By time. An exchange comes before an action that starts at the same moment.
  enum Turn : uint8_t { exchange, work };
  std::map<std::pair<int64_t, Turn>, Instruction> timed;
  for (const Action& action : actions_of(shape, rank, micro_steps, with_backward)) {
    const int64_t end = timetable.end(rank, action);
    timed[{end - duration(action), work}].action = action;
    if (timetable.passes_on(rank, action)) timed[{end, exchange}].sends.push_back(action);
    if (const std::optional<int64_t> made = timetable.input_time(rank, action)) {
      timed[{*made, exchange}].receives.push_back(action);
    }
  }
  std::vector<Instruction> instructions;
  instructions.reserve(timed.size());
  for (auto& [time, instruction] : timed) instructions.push_back(std::move(instruction));
  return instructions;
}

double bubble_fraction(PipelineShape shape, int64_t micro_steps) {
  if (micro_steps == 0) return 0;
  const int64_t busy =
      micro_steps * shape.chunks * (duration({Action::forward}) + duration({Action::backward}));
  return 1 - static_cast<double>(busy) /
                 static_cast<double>(Timetable(shape, micro_steps, true).length());
}

std::vector<size_t> balance_stages(std::span<const double> costs, int stages) {
  const size_t links = costs.size();
  require(stages >= 1 && std::cmp_less_equal(stages, links), "cannot cut {} links into {} stages",
          links, stages);
  // The best cut of each beginning of the chain. The squares even out the stages below the largest.
  struct Cut {
    std::pair<double, double> largest_and_squares{std::numeric_limits<double>::infinity(), 0};
    size_t last_start = 0;
  };
  std::vector<std::vector<Cut>> best(stages + 1, std::vector<Cut>(links + 1));
  best[0][0] = {{0, 0}};
  for (int stage = 1; stage <= stages; ++stage) {
    for (size_t end = 1; end <= links; ++end) {
      double cost = 0;
      for (size_t start = end; start-- > 0;) {
        cost += costs[start];
        const auto [largest, squares] = best[stage - 1][start].largest_and_squares;
        const std::pair score{std::max(largest, cost), squares + cost * cost};
        // Of equal cuts take the one with more in later stages, which hold fewer activations.
        if (score <= best[stage][end].largest_and_squares) best[stage][end] = {score, start};
      }
    }
  }
  std::vector<size_t> starts(stages + 1, links);
  for (int stage = stages; stage > 0; --stage) {
    starts[stage - 1] = best[stage][starts[stage]].last_start;
  }
  return starts;
}

}  // namespace lockstep
