#include "inference/evaluate_pairs.h"

#include <algorithm>
#include <cmath>

#include "job/world.h"

namespace lockstep {

void gather_replies(const StepBatch& batch, std::span<const double> own_losses, World& world,
                    std::vector<ReplyLoss>& replies) {
  struct PlacedLoss {
    int64_t document;
    double loss;
  };
  std::vector<PlacedLoss> own;
  for (const MicroBatch& rows : batch.micro_batches) {
    for (int64_t i = 0; i < std::ssize(rows.document_lengths) && !own_losses.empty(); ++i) {
      own.push_back({rows.first_document + i, own_losses[own.size()]});
    }
  }
  const size_t first = replies.size();
  for (const StepDocument& document : batch.documents) replies.push_back({0, document.targets});
  for (const auto& [document, loss] : gather_all<PlacedLoss>(own, world)) {
    replies.at(first + document).loss = loss;
  }
}

PairSums& PairSums::operator+=(const PairSums& other) {
  pairs += other.pairs;
  chosen.loss += other.chosen.loss;
  chosen.targets += other.chosen.targets;
  margin += other.margin;
  wins += other.wins;
  if (!other.rewards) return *this;
  RewardSums& sums = rewards ? *rewards : rewards.emplace();
  for (const auto figure :
       {&RewardSums::loss, &RewardSums::margin, &RewardSums::wins, &RewardSums::chosen}) {
    sums.*figure += *other.rewards.*figure;
  }
  return *this;
}

PairSums sum_pairs(std::span<const ReplyLoss> replies, std::span<const ReplyLoss> reference,
                   double beta) {
  PairSums sums;
  for (size_t first = 0; first + 1 < replies.size(); first += 2) {
    const ReplyLoss& chosen = replies[first];
    const ReplyLoss& rejected = replies[first + 1];
    if (chosen.targets == 0 || rejected.targets == 0) continue;
    PairSums pair{1, chosen, rejected.loss - chosen.loss, rejected.loss > chosen.loss ? 1.0 : 0.0};
    if (!reference.empty()) {
      const double reward = beta * (reference[first].loss - chosen.loss);
      const double margin = reward - beta * (reference[first + 1].loss - rejected.loss);
      const double loss = std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin)));
      pair.rewards = {loss, margin, margin > 0 ? 1.0 : 0.0, reward};
    }
    sums += pair;
  }
  return sums;
}

}  // namespace lockstep
