#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "model/options.h"

// How context ranks share a micro-batch. A document goes whole to one rank, which costs no traffic,
// or is striped over all of them (autograd/ring_attention.h), which balances exactly.
namespace lockstep {

constexpr int kStriped = -1;

// In proportion to the query-key pairs of a document of that length, in all layers.
using AttentionWork = std::function<double(int32_t length)>;
AttentionWork attention_work_of(const ModelShape& shape);

// The most of these tokens that one rank gets: a little over its share, so that whole documents
// fit.
int64_t context_room(int64_t tokens, int64_t ranks);

// By document: its rank, or kStriped. It stripes little more than it must to keep every rank within
// context_room() and near the mean of the work.
std::vector<int> assign_documents(std::span<const int32_t> lengths, int ranks,
                                  const AttentionWork& work);

}  // namespace lockstep
