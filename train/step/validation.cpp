#include "train/step/validation.h"

#include <map>

namespace lockstep {

void validate(Trainer& trainer, const DataLoader& data, StepMetrics& metrics) {
  double loss = 0;
  double terms = 0;
  std::map<std::string, double> totals;
  const std::vector<SourceFingerprint> sources = data.validation_fingerprints();
  for (size_t source = 0; source < sources.size(); ++source) {
    double source_loss = 0;
    double source_terms = 0;
    data.for_each_validation_batch(source, [&](const StepBatch& batch) {
      const BatchLoss sums = trainer.evaluate(batch);
      loss += sums.loss;
      source_loss += sums.loss;
      source_terms += static_cast<double>(sums.terms);
      for (const auto& [name, sum] : sums.metrics) totals[name] += sum;
    });
    terms += source_terms;
    metrics.valid_loss_by_source[sources[source].path] = source_loss / source_terms;
  }
  metrics.valid_loss = loss / terms;
  for (const auto& [name, sum] : totals) metrics.more.emplace_back("valid_" + name, sum / terms);
}

}  // namespace lockstep
