#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "config/config.h"
#include "core/text.h"
#include "inference/evaluate_pairs.h"
#include "job/world.h"
#include "model/weight_source.h"

namespace lockstep {

struct SourceLoss {
  std::string path;
  double summed_loss = 0;
  int64_t targets = 0;
  PairSums pairs;  // of preference pairs, whose chosen replies the two above count
};

// Collective: the cross-entropy of each source of data.valid, by the code that gives a run its
// valid_loss. The ranks hold weights and nothing else. A DPO run's checkpoint scores pairs
// against its reference too.
std::vector<SourceLoss> evaluate_sources(const Config& config, WeightSource& weights, World& world,
                                         const Notify& notify);

// One line, with `loss`, `perplexity`, `tokens` and any metrics of pairs; and the same `by_source`,
// if there are several.
std::string losses_as_json(const std::vector<SourceLoss>& losses);

}  // namespace lockstep
