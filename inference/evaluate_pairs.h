#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/rows.h"
#include "job/world.h"

namespace lockstep {

// One side of a preference pair under a model.
struct ReplyLoss {
  double loss = 0;  // summed over its targets
  int64_t targets = 0;
};

// Collective: appends every rank's replies of the batch, in order. `own_losses` are this rank's
// BatchSums::document_losses.
void gather_replies(const StepBatch& batch, std::span<const double> own_losses, World& world,
                    std::vector<ReplyLoss>& replies);

// What DPO makes of pairs, as in training.
struct RewardSums {
  double loss = 0;
  double margin = 0;
  double wins = 0;
  double chosen = 0;
};

// Sums over the pairs that have a target on both sides.
struct PairSums {
  int64_t pairs = 0;
  ReplyLoss chosen;
  double margin = 0;  // the chosen reply's log-probability less the rejected one's
  double wins = 0;
  std::optional<RewardSums> rewards;

  PairSums& operator+=(const PairSums& other);
};

// Replies 2i and 2i + 1 are chosen and rejected. `reference` has the same ones, or is empty.
PairSums sum_pairs(std::span<const ReplyLoss> replies, std::span<const ReplyLoss> reference,
                   double beta);

}  // namespace lockstep
