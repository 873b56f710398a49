#include "parallel/expert/dispatch_plan.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "core/integers.h"

namespace lockstep {
namespace {

// One source's rows for all of a rank's experts are neighbours at both ends.
void append(std::vector<RowSpan>& spans, RowSpan span, bool joins) {
  if (joins && !spans.empty()) {
    spans.back().count += span.count;
  } else {
    spans.push_back(span);
  }
}

}  // namespace

int64_t pass_capacity(int64_t experts, int64_t top_k, int64_t tokens, int ranks,
                      bool keeps_sources_apart) {
  const int64_t held = experts_of(experts, {0, ranks}).count;
  const int64_t from_one_rank = tokens * std::min(top_k, held);
  if (keeps_sources_apart) return from_one_rank;
  // Half as much again as balanced routing brings, so that a second pass is rare.
  const int64_t roomy = ceil_div(3 * tokens * ranks * top_k * held, 2 * experts);
  return std::clamp(roomy, from_one_rank, ranks * from_one_rank);
}

std::vector<DispatchPass> plan_dispatch(std::span<const int32_t> offsets, ExpertPart part,
                                        int64_t capacity, bool keeps_sources_apart) {
  const int64_t experts = std::ssize(offsets) / part.size - 1;
  const ExpertRange own = experts_of(experts, part);
  const DispatchPass empty{.offsets = std::vector<int32_t>(own.count + 1)};
  std::vector<DispatchPass> passes(keeps_sources_apart ? part.size : 1, empty);

  for (int owner = 0; owner < part.size; ++owner) {
    const ExpertRange held = experts_of(experts, {owner, part.size});
    std::vector<int64_t> filled(part.size);  // by pass
    size_t turn = 0;
    for (int64_t expert = held.first; expert < held.first + held.count; ++expert) {
      for (int source = 0; source < part.size; ++source) {
        // In a ring, so that each rank sends to one other in each pass.
        if (keeps_sources_apart) turn = (source + part.size - owner) % part.size;
        const std::span<const int32_t> bounds = offsets.subspan(source * (experts + 1) + expert, 2);
        for (int64_t first = bounds[0]; first < bounds[1];) {
          if (filled[turn] == capacity) {
            require(!keeps_sources_apart && ++turn < filled.size(),
                    "rank {} of an expert group got more rows than its peers have tokens", owner);
          }
          if (turn == passes.size()) passes.push_back(empty);
          DispatchPass& pass = passes[turn];
          const int64_t count = std::min(bounds[1] - first, capacity - filled[turn]);
          if (source == part.rank) append(pass.sent, {owner, first, count}, keeps_sources_apart);
          if (owner == part.rank) {
            append(pass.received, {source, filled[turn], count}, keeps_sources_apart);
            pass.offsets[expert - own.first + 1] += narrow<int32_t>(count);
            if (keeps_sources_apart) pass.term = source;
          }
          first += count;
          filled[turn] += count;
        }
      }
    }
  }
  for (DispatchPass& pass : passes) {
    std::partial_sum(pass.offsets.begin(), pass.offsets.end(), pass.offsets.begin());
  }
  return passes;
}

}  // namespace lockstep
