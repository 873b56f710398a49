#include "train/loop/spike_detector.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "job/world.h"
#include "monitor/spikes/diagnosis.h"

namespace lockstep {
namespace {

constexpr double kRankNormWeight = 0.2;  // of the newest step

// Losses can be compared while all of this stays the same, even across a fork.
std::string signature_of(const Config& config, const DataLoader& data) {
  std::string signature = fmt::format("{} {} {}", static_cast<int>(config.train.objective),
                                      config.train.global_batch, config.data.seq_len);
  for (const SourceFingerprint& source : data.fingerprints()) signature += ' ' + source.hash;
  for (const SourceOptions& source : config.data.train) {
    if (source.weight) signature += fmt::format(" {}", *source.weight);
  }
  return signature;
}

struct DocumentLoss {
  int64_t document = 0;  // in StepBatch::documents
  int64_t data_rank = 0;
  double sum = 0;
};

std::vector<DocumentLoss> own_document_losses(const ComputedStep& step, int data_rank) {
  const auto& sums = step.result.document_losses;
  std::vector<DocumentLoss> losses;
  if (sums.empty()) return losses;
  for (const MicroBatch& micro : step.loaded.batch.micro_batches) {
    for (int64_t place = 0; place < std::ssize(micro.document_lengths); ++place) {
      losses.push_back({micro.first_document + place, data_rank, sums.at(losses.size())});
    }
  }
  return losses;
}

}  // namespace

SpikeDetector::SpikeDetector(const Config& config, const Placement& placement, World& world,
                             Trainer& trainer, DataLoader& data)
    : placement_(placement),
      world_(world),
      trainer_(trainer),
      data_(data),
      by_pairs_(config.train.objective == ObjectiveKind::dpo),
      signature_(signature_of(config, data)),
      history_(config.monitor),
      usual_rank_norms_(world.size(), NAN) {}

void SpikeDetector::restore(const Progress& progress, bool forked) {
  history_.restore(progress.monitor, signature_, forked);
}

StepStats SpikeDetector::stats_of(const ComputedStep& step) const {
  const StepBatch& batch = step.loaded.batch;
  std::vector<double> busiest_shares;
  busiest_shares.reserve(step.result.expert_load.size());
  for (const RouterLoad& router : step.result.expert_load) {
    busiest_shares.push_back(static_cast<double>(std::ranges::max(router.tokens)) /
                             static_cast<double>(batch.total_inputs));
  }
  return {.step = step.number,
          .loss = step.result.loss,
          .grad_norm = step.result.grad_norm,
          .lr = step.lr,
          .loss_scale = step.result.loss_scale,
          .terms = static_cast<double>(by_pairs_ ? batch.total_pairs : batch.total_targets),
          .first_row = batch.first_row,
          .unit_norms = step.result.unit_norms,
          .busiest_shares = std::move(busiest_shares)};
}

void SpikeDetector::remember(const ComputedStep& step, const Verdict& verdict) {
  history_.add(stats_of(step), verdict, step.position_before);
  history_.add_documents(step.number, step.loaded.batch);
  if (verdict.raised || step.result.skip != Skip::none) return;
  for (size_t rank = 0; rank < step.result.rank_norms.size(); ++rank) {
    const double norm = step.result.rank_norms[rank];
    double& usual = usual_rank_norms_.at(rank);
    if (norm > 0) usual = std::isfinite(usual) ? usual + kRankNormWeight * (norm - usual) : norm;
  }
}

Evidence SpikeDetector::gather(const ComputedStep& step, const Verdict& verdict, bool thorough) {
  // A braced list is evaluated in order, as collectives must be.
  Evidence evidence{.stats = stats_of(step),
                    .verdict = verdict,
                    .scaled = placement_.precision == DType::fp16,
                    .micro_batches = step.loaded.batch.total_micro_batches,
                    .job_ranks = world_.size(),
                    .documents = documents_of(step),
                    .units = units_of(step, thorough && !std::isfinite(step.result.loss)),
                    .ranks = ranks_of(step),
                    .last_lr = history_.last_lr(),
                    .lr_jump = history_.lr_jump(),
                    .rising_since = history_.rise_before(step.number),
                    .scale_changes = history_.scale_changes(),
                    .episode = history_.episode_at(step.number)};
  for (const auto& [layer, tokens, entropy] : step.result.expert_load) {
    const size_t router = evidence.routers.size();
    evidence.routers.push_back({layer, std::ranges::max_element(tokens) - tokens.begin(),
                                evidence.stats.busiest_shares.at(router),
                                history_.usual(&StepStats::busiest_shares, router),
                                std::ranges::count(tokens, 0)});
  }
  if (!evidence.ranks.empty()) {
    evidence.ranks_cover_all_micro_batches =
        trainer_.model().gradient_metrics().ranks_cover_all_micro_batches;
  }
  const double usual = std::isfinite(verdict.loss.usual) ? verdict.loss.usual : step.result.loss;
  sort_worst_first(evidence.documents, std::isfinite(usual) ? usual : 0);
  DocumentStreaks streaks = history_.streaks();
  streaks.add(step.number, step.loaded.batch);
  if (const std::optional<DocumentStreak> streak = streaks.recent(step.number)) {
    constexpr int64_t kExcerptTokens = 128;
    DocumentEvidence origin = data_.describe(
        {streak->source, streak->document, 0, std::min(streak->next_offset, kExcerptTokens)});
    evidence.long_document = {origin.file.string(), origin.line, std::move(origin.excerpt),
                              *streak};
  }
  if (const auto& control = history_.control(); thorough && control) {
    evidence.control_loss = retry(*control, step);
  }
  return evidence;
}

std::vector<DocumentStats> SpikeDetector::documents_of(const ComputedStep& step) const {
  const StepBatch& batch = step.loaded.batch;
  const std::vector<DocumentLoss> mine = own_document_losses(step, placement_.mesh->batch_rank());
  std::vector<DocumentLoss> losses = gather_all<DocumentLoss>(mine, world_);
  std::ranges::sort(losses, {}, &DocumentLoss::document);
  std::vector<DocumentStats> documents;
  for (const DocumentLoss& loss : losses) {
    const StepDocument& document = batch.documents.at(loss.document);
    // Both sides of a pair have the pair's loss.
    if (by_pairs_ ? loss.document % 2 == 1 : document.targets == 0) continue;
    const double terms = by_pairs_ ? 1 : static_cast<double>(document.targets);
    DocumentEvidence origin = data_.describe(document);
    documents.push_back({.file = origin.file.string(),
                         .line = origin.line,
                         .row = document.row,
                         .tokens = document.targets,
                         .terms = terms,
                         .loss = loss.sum / terms,
                         .data_rank = static_cast<int>(loss.data_rank),
                         .excerpt = std::move(origin.excerpt)});
  }
  return documents;
}

std::vector<UnitStats> SpikeDetector::units_of(const ComputedStep& step, bool with_outputs) {
  const std::vector<std::string> names = trainer_.unit_names();
  const std::vector<double> outputs =
      with_outputs ? trainer_.output_norms(step.loaded.batch) : std::vector<double>{};
  std::vector<UnitStats> units;
  for (size_t unit = 0; unit < step.result.unit_norms.size(); ++unit) {
    units.push_back({names.at(unit), step.result.unit_norms[unit],
                     history_.usual(&StepStats::unit_norms, unit)});
    if (with_outputs) units.back().output_norm = outputs.at(unit);
  }
  return units;
}

std::vector<RankStats> SpikeDetector::ranks_of(const ComputedStep& step) const {
  const Mesh& mesh = *placement_.mesh;
  const std::vector<int> data_ranks = gather_each(mesh.batch_rank(), world_);
  const std::vector<std::string> hosts = world_.all_gather(host_name());
  const std::vector<int> parts = mesh.layout().model_parts();
  std::vector<RankStats> ranks;
  ranks.reserve(step.result.rank_norms.size());
  for (size_t rank = 0; rank < step.result.rank_norms.size(); ++rank) {
    ranks.push_back({step.result.rank_norms[rank], usual_rank_norms_.at(rank), data_ranks.at(rank),
                     parts.at(rank), hosts.at(rank)});
  }
  return ranks;
}

// The rows are drawn again, not kept, so that a run just resumed on other ranks has them too.
std::optional<ControlLoss> SpikeDetector::retry(const Control& control, const ComputedStep& step) {
  data_.seek(control.position, control.step - 1);
  const StepBatch batch = data_.next().batch;
  data_.seek(step.loaded.position, step.number);
  const BatchLoss loss = trainer_.evaluate(batch);
  if (loss.terms == 0) return {};  // a resume has left its rows out
  return ControlLoss{control.step, control.loss, loss.loss / static_cast<double>(loss.terms)};
}

}  // namespace lockstep
