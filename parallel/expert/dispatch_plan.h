#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "parallel/parameter.h"

namespace lockstep {

// Rows that go from one rank to another, or stay, in one piece.
struct RowSpan {
  int peer = 0;
  int64_t first = 0;
  int64_t count = 0;
};

// One all-to-all with varying counts, as one rank sees it. Between two ranks, the spans that one
// sends match those that the other receives, in order.
struct DispatchPass {
  std::vector<RowSpan> sent;      // of this rank's tokens' rows
  std::vector<RowSpan> received;  // of its experts' input
  std::vector<int32_t> offsets;   // where each of its experts' rows begin there, and the last end
  int term = 0;                   // the source, where sources are kept apart
};

// The rows that a pass has room for on any rank, if a rank has at most `tokens` tokens.
int64_t pass_capacity(int64_t experts, int64_t top_k, int64_t tokens, int ranks,
                      bool keeps_sources_apart);

// `offsets` has experts + 1 values for each rank: where its rows for each expert begin. Every rank
// gets as many passes: at least one, and with pass_capacity() at most one for each rank.
std::vector<DispatchPass> plan_dispatch(std::span<const int32_t> offsets, ExpertPart part,
                                        int64_t capacity, bool keeps_sources_apart);

}  // namespace lockstep
