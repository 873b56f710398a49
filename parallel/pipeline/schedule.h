#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace lockstep {

// A chain of units is cut into ranks * chunks stages. Stage s is chunk s / ranks of rank s % ranks.
struct PipelineShape {
  int ranks = 1;
  int chunks = 1;

  int stages() const { return ranks * chunks; }
};

// One pass through one of this rank's chunks, with the micro-batch that it has in `micro_step`, if
// any.
struct Action {
  enum Kind : uint8_t { forward, backward };
  Kind kind = forward;
  int64_t micro_step = 0;
  int chunk = 0;

  auto operator<=>(const Action&) const = default;
};

// What a rank does next: one action, or one exchange with its neighbours in the pipeline.
struct Instruction {
  std::optional<Action> action;
  std::vector<Action> sends;     // the results of these
  std::vector<Action> receives;  // the inputs of these
};

// A step on one rank. With one chunk it is 1F1B, which on one rank is gradient accumulation; with
// more it is interleaved 1F1B. Each chunk takes its micro-steps in order, forward and backward, so
// that no schedule changes the order of a sum.
//
// Both ends of a message post it at its place in one timetable of the whole pipeline. So no two
// ranks can wait for each other, even if a send blocks until its receive is posted.
std::vector<Instruction> schedule_step(PipelineShape shape, int rank, int64_t micro_steps,
                                       bool with_backward);

// The pipeline bubble: the share of that timetable for which a rank idles, if stages cost the same,
// a backward pass twice a forward one, and messages nothing.
double bubble_fraction(PipelineShape shape, int64_t micro_steps);

// Cuts a chain so that its costliest stage costs the least. Returns each stage's first link, and
// then the chain's length.
std::vector<size_t> balance_stages(std::span<const double> costs, int stages);

}  // namespace lockstep
