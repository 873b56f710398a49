#include "train/run_facts.h"

#include "core/error.h"
#include "data/tokenizer.h"

namespace lockstep {
namespace {

TokenFacts token_facts(const DataOptions& data) {
  const std::optional<Vocabulary> vocabulary = tokenizer_vocabulary(data);
  if (!vocabulary) return {.origin = std::filesystem::path(data.tokenizer).parent_path()};
  return {.bos_id = vocabulary->bos_id, .eos_ids = {vocabulary->eos_id}};
}

void require_same_on_all_ranks(const std::vector<SourceFingerprint>& sources, World& world) {
  for (const auto& [path, hash] : sources) {
    if (world.from_root(hash) == hash) continue;
    refuse("{} reads differently on rank {} ({}) and on rank 0; every node needs the same data",
           path, world.rank(), host_name());
  }
}

}  // namespace

RunFacts run_facts(const Config& config, DType precision, const DataLoader& data, World& world) {
  RunFacts facts{precision, token_facts(config.data)};
  require_same_on_all_ranks(data.fingerprints(), world);
  require_same_on_all_ranks(data.validation_fingerprints(), world);
  for (const SourceFingerprint& source : data.fingerprints())
    facts.data_fingerprints.push_back(source.hash);
  return facts;
}

LoaderOptions loader_options(const Config& config, int rank, int ranks) {
  return {.seed = config.run.seed,
          .global_batch = config.train.global_batch,
          .micro_batch = config.train.micro_batch,
          .epochs = config.train.epochs,
          .vocab_size = config.model.shape.vocab_size,
          .rank = rank,
          .ranks = ranks};
}

}  // namespace lockstep
