#include "train/checkpoint/run_start.h"

#include <algorithm>

#include "model/hub/model_folder.h"
#include "parallel/agreement.h"
#include "train/checkpoint/stored_model.h"

namespace lockstep {
namespace {

// Between them the ranks verify every byte.
void fill(CheckpointReader& reader, const StatePieces& pieces, World& world, Device& device) {
  reader.verify_frames(world.rank(), world.size());
  for (const auto& [state, list] : by_state(pieces)) {
    reader.select(state);
    fill_pieces(reader, list, device);
  }
  reader.select(kMasters);
}

// The stored ids outlast the folder that they were read from; the tokenizer's files may have moved.
void take_ids(const TokenFacts& stored, TokenFacts& tokens) {
  tokens = {stored.bos_id, stored.eos_ids, stored.pad_id, tokens.origin};
}

// Only the root reads the fingerprint.
void begin_with(const ModelShape& shape, WeightSource& weights, const TokenFacts& tokens,
                const World& world, RunStart& start) {
  if (start.tokens.eos_ids.empty()) take_ids(tokens, start.tokens);
  if (world.is_root()) start.identity.start_fingerprint = weights_fingerprint(shape, weights);
}

// The ranks settle on one checkpoint, since its run may be saving more.
void fill_from_model(const std::filesystem::path& path, std::span<const Piece> masters,
                     World& world, Device& device, const Notify& notify, RunStart& start) {
  const auto take = [&](const ModelShape& shape, WeightSource& weights, const TokenFacts& tokens) {
    fill_pieces(weights, masters, device);
    begin_with(shape, weights, tokens, world, start);
  };
  const auto take_checkpoint = [&](CheckpointReader& reader) {
    take(reader.manifest().shape, reader, reader.manifest().tokens);
  };
  if (is_model_folder(path) || !newest_good(path, world, notify, take_checkpoint).reader) {
    const StoredModel model = open_model(path, notify);
    take(model.shape, *model.weights, model.tokens);
  }
}

// A loss scale means nothing in another precision.
Progress progress_in(DType precision, const Manifest& manifest, const LossScaleOptions& scale) {
  Progress progress = manifest.progress;
  if (precision != manifest.precision) {
    progress.counters.loss_scale = precision == DType::fp16 ? scale.initial : 1;
    progress.counters.steps_at_scale = 0;
    progress.counters.skips_in_a_row = 0;
  }
  return progress;
}

bool switches_epochs(const Change& change) {
  return change.key == "train.epochs" && (change.from == "null" || change.to == "null");
}

// With no checkpoint the run starts over, which must cost no other run its results.
void require_free_to_start(const RunFolder& folder, const RunIdentity& now, const Config& config) {
  if (!folder.has_results()) return;
  if (!has_identity(folder.path())) {
    refuse(
        "{} holds results (metrics.jsonl, summary.json or model/) but neither a checkpoint nor "
        "run.json; choose another run.dir. Nothing was changed.",
        folder.path().string());
  }
  const RunIdentity stored = read_identity(folder.path());
  require_same_run(stored, now, config);
  if (stored.fork && !config.run.fork_from) {
    refuse("{} holds a fork with no checkpoint of its own: set run.fork_from again",
           folder.path().string());
  }
}

}  // namespace

RunStart find_start(const RunFolder& folder, const Config& config, const RunFacts& facts,
                    const StatePieces& to_fill, World& world, Device& device,
                    const Notify& notify) {
  RunStart start{.identity = identity_of(config, facts), .tokens = facts.tokens};
  const auto take = [&](const CheckpointReader& reader) {
    start.progress = progress_in(facts.precision, reader.manifest(), config.optim.loss_scale);
    start.checkpoint = reader.folder();
    start.schedule = reader.manifest().schedule;
  };

  GoodCheckpoint own = newest_good(folder.path(), world, notify, [&](CheckpointReader& reader) {
    if (world.is_root()) {
      if (reader.folder() == folder.path()) {
        refuse("run.dir {} is a checkpoint; name its run folder, or use run.fork_from",
               folder.path().string());
      }
      require_same_run(reader.manifest().identity, start.identity, config);
    }
    fill(reader, to_fill, world, device);
  });
  if (own.reader) {
    const RunIdentity& stored = own.reader->manifest().identity;
    take(*own.reader);
    start.resumed = true;
    take_ids(own.reader->manifest().tokens, start.tokens);
    start.changes = logged_changes(stored, start.identity);
    start.damaged = std::move(own.passed_over);
    start.identity.start_fingerprint = stored.start_fingerprint;
    start.identity.fork = stored.fork;
    start.identity.epoch_switches = stored.epoch_switches;
    if (std::ranges::any_of(start.changes, switches_epochs)) {
      start.identity.epoch_switches.push_back(start.progress->counters.step);
    }
    return start;
  }

  together(world, [&] {
    if (world.is_root()) require_free_to_start(folder, start.identity, config);
  });
  if (config.run.fork_from) {
    const GoodCheckpoint parent =
        newest_good(*config.run.fork_from, world, notify, [&](CheckpointReader& reader) {
          require_forkable(reader.manifest().shape, config.model.shape, reader.folder());
          fill(reader, to_fill, world, device);
          begin_with(reader.manifest().shape, reader, reader.manifest().tokens, world, start);
        });
    if (!parent.reader) refuse_fork_without_checkpoint(*config.run.fork_from);
    take(*parent.reader);
    start.identity.fork = {start.progress->counters.step, start.progress->data_position};
  } else if (config.model.init_from) {
    fill_from_model(*config.model.init_from, to_fill.masters, world, device, notify, start);
  }
  return start;
}

}  // namespace lockstep
