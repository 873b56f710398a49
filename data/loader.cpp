#include "data/loader.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "data/assemble.h"
#include "data/prefetcher.h"
#include "data/read_corpus.h"
#include "data/row_stream.h"

namespace lockstep {
namespace {

constexpr size_t kPrefetchedSteps = 2;

BatchLayout checked_layout(const DataOptions& data, const LoaderOptions& options) {
  require(data.seq_len > 0 && options.global_batch > 0 && options.micro_batch > 0,
          "row length and batch sizes must be positive");
  constexpr int64_t kMostInputs = std::numeric_limits<int32_t>::max();
  if (options.global_batch > kMostInputs / data.seq_len) {
    refuse("train.global_batch {} times data.seq_len {} passes the limit of {} inputs a step",
           options.global_batch, data.seq_len, kMostInputs);
  }
  return {data.seq_len, options.micro_batch, options.rank, options.ranks};
}

std::vector<SourceFingerprint> fingerprints_of(const Corpus& corpus) {
  std::vector<SourceFingerprint> all;
  for (const Source& source : corpus) all.push_back({source.path(), source.hash()});
  return all;
}

}  // namespace

struct DataLoader::State {
  State(const DataOptions& data, const LoaderOptions& options, const Notify& notify)
      : global_batch(options.global_batch),
        layout(checked_layout(data, options)),
        training(read_training_corpus(data, options.vocab_size, notify)),
        validation(read_validation_corpus(data, options.vocab_size, notify)),
        validation_rules(RowRules::for_validation(data)),
        stream(training, RowRules::for_training(data, options.seed, options.epochs)) {}

  // The stream comes with the step so that the caller's copy can follow the background thread's.
  struct Prepared {
    LoadedStep step;
    RowStream stream_after;
  };

  Prepared prepare(RowStream& ahead) const {
    const std::vector<Row> rows = ahead.next_step(global_batch);
    require(!rows.empty(), "asked for a step after the last epoch");
    return {{assemble(training, rows, layout), position_to_json(ahead.position())}, ahead};
  }

  int64_t global_batch;
  BatchLayout layout;
  Corpus training;
  Corpus validation;
  RowRules validation_rules;
  RowStream stream;  // after the last step handed out
  std::optional<Prefetcher<Prepared>> prefetcher;
};

DataLoader::DataLoader(const DataOptions& data, const LoaderOptions& options, const Notify& notify)
    : state_(std::make_unique<State>(data, options, notify)) {}

DataLoader::~DataLoader() = default;

std::vector<SourceFingerprint> DataLoader::fingerprints() const {
  return fingerprints_of(state_->training);
}

std::vector<SourceFingerprint> DataLoader::validation_fingerprints() const {
  return fingerprints_of(state_->validation);
}

std::string DataLoader::position() const { return position_to_json(state_->stream.position()); }

void DataLoader::seek(std::string_view position) {
  state_->prefetcher.reset();
  state_->stream.seek(position_from_json(position));
}

void DataLoader::fork(std::string_view position) {
  state_->prefetcher.reset();
  state_->stream.fork(position_from_json(position));
}

int64_t DataLoader::steps_left() const { return state_->stream.steps_left(state_->global_batch); }

LoadedStep DataLoader::next() {
  State& state = *state_;
  if (!state.prefetcher) {
    state.prefetcher.emplace(
        [&state, ahead = state.stream]() mutable { return state.prepare(ahead); },
        kPrefetchedSteps);
  }
  State::Prepared prepared = state.prefetcher->next();
  state.stream = std::move(prepared.stream_after);
  return std::move(prepared.step);
}

bool DataLoader::trains_on_text() const {
  return std::ranges::any_of(state_->training, &Source::has_text);
}

bool DataLoader::has_validation() const { return !state_->validation.empty(); }

void DataLoader::for_each_validation_batch(const std::function<void(const StepBatch&)>& use) const {
  RowStream stream(state_->validation, state_->validation_rules);
  while (true) {
    const std::vector<Row> rows = stream.next_step(state_->global_batch);
    if (rows.empty()) return;
    use(assemble(state_->validation, rows, state_->layout));
  }
}

}  // namespace lockstep
