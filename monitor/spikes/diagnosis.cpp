#include "monitor/spikes/diagnosis.h"

#include <algorithm>
#include <array>

#include "monitor/statistics.h"

namespace lockstep {
namespace {

constexpr std::array kCauseNames = {"data",     "optimisation",    "numerics",
                                    "hardware", "router_collapse", "unknown"};

// In deviations of a document of its length: enough to accuse it while the step's loss is calm, and
// enough to list it beside the worst.
constexpr double kLoneSuspectScore = 10;
constexpr double kFellowSuspectScore = 2;
constexpr double kFellowSuspectShare = 0.5;  // of the worst one's excess
// The control's rise, as a share of the step's and in deviations, that shows damaged weights.
constexpr double kDamageShare = 0.25;
constexpr double kDamageScore = 3;
constexpr double kOddRankFactor = 4;
constexpr int64_t kLrJumpReach = 25;
// How much of the way from its usual share to all the tokens one expert has gone in a collapse.
constexpr double kCollapseShare = 0.5;

std::vector<DocumentStats> suspects_in(const Evidence& evidence) {
  const Score& loss = evidence.verdict.loss;
  const auto excess = [&](const DocumentStats& one) { return one.loss - loss.usual; };
  const auto score = [&](const DocumentStats& one) {
    return excess(one) / loss.deviation * std::sqrt(one.terms / evidence.stats.terms);
  };
  std::vector<DocumentStats> found;
  if (evidence.documents.empty() || !std::isfinite(evidence.stats.loss)) return found;
  const DocumentStats& worst = evidence.documents.front();
  if (!loss.spiked && !(score(worst) > kLoneSuspectScore)) return found;
  for (const DocumentStats& one : evidence.documents) {
    const bool fellow =
        score(one) > kFellowSuspectScore && excess(one) > kFellowSuspectShare * excess(worst);
    if (&one == &worst || fellow) found.push_back(one);
  }
  std::ranges::stable_sort(found, std::greater{}, &DocumentStats::loss);
  return found;
}

bool weights_are_worse(const Evidence& evidence) {
  if (!evidence.control_loss) return false;
  const double rise = evidence.control_loss->loss_now - evidence.control_loss->loss_then;
  if (!std::isfinite(rise)) return true;
  const Score& loss = evidence.verdict.loss;
  return rise > kDamageScore * loss.deviation &&
         rise > kDamageShare * (evidence.stats.loss - loss.usual);
}

void find_non_finite_unit(const Evidence& evidence, Diagnosis& diagnosis) {
  const std::vector<UnitStats>& units = evidence.units;
  for (size_t unit = 0; unit < units.size(); ++unit) {
    // The last unit's output is the loss.
    const double output =
        unit + 1 == units.size() ? evidence.stats.loss : units[unit].output_norm.value_or(0);
    if (!std::isfinite(output)) {
      diagnosis.non_finite_unit = unit;
      diagnosis.in_forward = true;
      return;
    }
    // The backward pass meets the later units first.
    if (!std::isfinite(units[unit].grad_norm)) diagnosis.non_finite_unit = unit;
  }
}

// Each rank's norm as a multiple of what is expected of it, or 0 where nothing can be expected. A
// rank with no history is measured against those that hold the same part of the model.
std::vector<double> rank_excesses(const std::vector<RankStats>& ranks) {
  const bool known = std::ranges::all_of(
      ranks, [](const RankStats& rank) { return rank.grad_norm == 0 || rank.usual > 0; });
  std::vector<double> excesses;
  for (const RankStats& rank : ranks) {
    double expected = known ? rank.usual : INFINITY;
    for (const RankStats& peer : ranks) {
      if (!known && peer.part == rank.part && peer.grad_norm > 0) {
        expected = std::min(expected, peer.grad_norm);
      }
    }
    excesses.push_back(rank.grad_norm == 0 ? 0 : badness(rank.grad_norm / expected));
  }
  return excesses;
}

std::optional<size_t> odd_rank_of(const std::vector<RankStats>& ranks) {
  if (ranks.size() < 2) return {};
  std::vector<double> excesses = rank_excesses(ranks);
  const size_t top = std::ranges::max_element(excesses) - excesses.begin();
  const double highest = std::exchange(excesses[top], 0);
  const double second = std::ranges::max(excesses);
  if (second > 0 && highest > kOddRankFactor * std::max(second, 1.0)) return top;
  return {};
}

std::optional<size_t> collapsed_router_of(const std::vector<RouterStats>& routers) {
  const auto collapse = [](const RouterStats& router) {
    return router.usual < 1 ? (router.share - router.usual) / (1 - router.usual) : 0;
  };
  const auto worst = std::ranges::max_element(routers, {}, collapse);
  if (worst == routers.end() || collapse(*worst) <= kCollapseShare) return {};
  return worst - routers.begin();
}

// The sum of n vectors is at most sqrt(n) times the root of their summed squares. The margin is for
// rounding, compression and weights that two stages share.
bool sum_exceeds_parts(const Evidence& evidence) {
  constexpr double kMargin = 2;
  if (evidence.ranks.size() < 2 || !evidence.ranks_cover_all_micro_batches) return false;
  double squares = 0;
  for (const RankStats& rank : evidence.ranks) squares += rank.grad_norm * rank.grad_norm;
  const auto parts = std::max(evidence.micro_batches, std::ssize(evidence.ranks));
  return squares > 0 &&
         evidence.stats.grad_norm > kMargin * std::sqrt(static_cast<double>(parts) * squares);
}

// Without a loss scale, a finite loss and sound ranks beside it leave little room for arithmetic.
Cause cause_of_non_finite(const Evidence& evidence, const Diagnosis& found) {
  const bool lone = found.odd_rank && !evidence.scaled && std::isfinite(evidence.stats.loss) &&
                    !evidence.verdict.raised && !found.weights_worse;
  return lone ? Cause::hardware : Cause::numerics;
}

bool lr_has_jumped(const Evidence& evidence) {
  return evidence.lr_jump && evidence.stats.step - evidence.lr_jump->step <= kLrJumpReach;
}

// The weights have adapted to it, which shows on the rows from before it and on those that follow.
bool long_document_explains(const Evidence& evidence) {
  if (!evidence.long_document || !evidence.finite() || lr_has_jumped(evidence)) return false;
  const DocumentStreak& streak = evidence.long_document->streak;
  if (streak.follows_another) return false;
  if (streak.last_step == evidence.stats.step) {
    return evidence.control_loss && evidence.control_loss->step < streak.first_step;
  }
  return evidence.rising_since <= streak.last_step + 2;
}

Cause cause_of_finite(const Evidence& evidence, const Diagnosis& found) {
  if (found.sum_too_large) return Cause::hardware;
  const int64_t step = evidence.stats.step;
  const bool jumped = lr_has_jumped(evidence);
  if (found.owed_to_long_document) return Cause::data;
  const bool loss_spiked = evidence.verdict.loss.spiked;
  if (found.weights_worse || evidence.verdict.owed_to_jump ||
      (jumped && loss_spiked && !evidence.control_loss)) {
    return Cause::optimisation;
  }
  if (loss_spiked) return Cause::data;
  // Bad documents make the norm of their own rank stand out.
  const bool rank_unexplained =
      found.odd_rank && std::ranges::none_of(found.suspects, [&](const DocumentStats& one) {
        return one.data_rank == evidence.ranks[*found.odd_rank].data_rank;
      });
  if (rank_unexplained) return Cause::hardware;
  if (!found.suspects.empty()) return Cause::data;
  return jumped || evidence.rising_since < step ? Cause::optimisation : Cause::unknown;
}

}  // namespace

const char* name_of(Cause cause) { return kCauseNames.at(static_cast<size_t>(cause)); }

void sort_worst_first(std::vector<DocumentStats>& documents, double usual_loss) {
  const auto key = [&](const DocumentStats& one) {
    return std::pair(-badness((one.loss - usual_loss) * std::sqrt(one.terms)), one.row);
  };
  std::ranges::stable_sort(documents, {}, key);
}

Diagnosis diagnose(const Evidence& evidence) {
  Diagnosis found{.suspects = suspects_in(evidence),
                  .weights_worse = weights_are_worse(evidence),
                  .odd_rank = odd_rank_of(evidence.ranks),
                  .collapsed_router = collapsed_router_of(evidence.routers),
                  .sum_too_large = sum_exceeds_parts(evidence)};
  found.owed_to_long_document = !found.sum_too_large && long_document_explains(evidence);
  if (!evidence.finite()) find_non_finite_unit(evidence, found);
  // A gradient that overflows under a spiked loss is only a symptom.
  found.cause = evidence.finite() || evidence.verdict.loss.spiked
                    ? cause_of_finite(evidence, found)
                    : cause_of_non_finite(evidence, found);

  // Weights that an earlier spike has damaged are no new fault of the optimizer's.
  if (found.cause == Cause::optimisation && evidence.episode) {
    const auto* const earlier = std::ranges::find(kCauseNames, evidence.episode->cause);
    found.inherited = earlier != kCauseNames.end() && *earlier != name_of(Cause::unknown);
    if (found.inherited) found.cause = static_cast<Cause>(earlier - kCauseNames.begin());
  }
  // When damaged weights make every document look bad, none is to blame.
  if (found.weights_worse || found.cause == Cause::optimisation || found.owed_to_long_document) {
    found.suspects.clear();
  }
  // Odd documents and a jump in the learning rate also crowd an expert, but then they are the
  // cause.
  const bool is_unexplained =
      found.cause == Cause::unknown ||
      (found.cause == Cause::optimisation && !found.inherited && !lr_has_jumped(evidence));
  if (found.collapsed_router && is_unexplained) found.cause = Cause::router_collapse;
  // Damage shows a step after the update that did it.
  found.first_suspect_step = found.weights_worse ? evidence.rising_since - 1 : evidence.stats.step;
  return found;
}

}  // namespace lockstep
