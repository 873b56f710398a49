#include "train/step/sharded_model.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "autograd/recompute.h"
#include "core/exact_sum.h"
#include "core/integers.h"
#include "model/parameters.h"
#include "parallel/pipeline/p2p_communicator.h"
#include "train/setup/layout.h"

namespace lockstep {
namespace {

// Keeps the number of different shapes small.
constexpr int64_t kPaddedTokenMultiple = 64;

Var sit_out(Tape& /*tape*/, const Var& x) { return x; }

std::vector<FlatParameter> groups_for(const ModelOptions& model, const Mesh& mesh,
                                      ShardedModel::Use use) {
  std::vector<FlatParameter> groups = parameter_groups(model, mesh.tensor_part());
  for (FlatParameter& group : groups) group.frozen |= use == ShardedModel::Use::frozen;
  return groups;
}

// One micro-batch, from its first action on this rank to its last.
struct Round {
  TapeContext context;
  const DecoderInputs* inputs = nullptr;  // none if this rank sits the round out
  std::map<int, Tape> tapes;              // by chunk
};

}  // namespace

class ShardedModel::Parts {
 public:
  Parts(const Config& run_config, const ModelOptions& options, const Placement& placement,
        std::vector<FlatParameter> groups)
      : config(run_config),
        mesh(*placement.mesh),
        backend(*placement.backend),
        width(options.shape.hidden_size),
        capacity(round_up(
            std::min(config.train.micro_batch, config.train.global_batch) * config.data.seq_len,
            mesh.tensor().size())),
        chain(decoder_units(options)),
        chunks(chunks_of_rank(config, options, mesh.pipeline().rank())),
        ownerships(stage_ownership(chain, chunks, groups.size())),
        state(std::move(groups), placement.precision, config.parallel, backend, mesh, ownerships),
        decoder(options, config.data.seq_len, state),
        units(chain, chunks, state, config.train.reproducible) {}

  // `unit_bins`, if any, takes the squares of each unit's output.
  void run(const MicroBatchIterator& feed, bool with_backward, const View& unit_bins = {}) {
    const int64_t ranks = mesh.data_size();
    const std::vector<Instruction> instructions =
        schedule_step(pipeline_shape(config.parallel), mesh.pipeline().rank(),
                      ceil_div(feed.micro_batches, ranks), with_backward);
    units.expect(instructions);
    const int64_t own_rounds = ceil_div(feed.micro_batches - mesh.data_rank(), ranks);
    P2PCommunicator mail(mesh.pipeline(), backend.device(), own_rounds);

    std::map<int64_t, Round> rounds;
    const auto round_at = [&](int64_t number) -> Round& {
      if (const auto found = rounds.find(number); found != rounds.end()) return found->second;
      const DecoderInputs* inputs = number < own_rounds ? &feed.begin(number) : nullptr;
      return rounds.emplace(number, Round{context_for(inputs), inputs}).first->second;
    };
    for (const Instruction& instruction : instructions) {
      mail.post(instruction, [&](int64_t number) { return room_between_units(round_at(number)); });
      if (!instruction.action) continue;
      const Action& action = *instruction.action;
      Round& round = round_at(action.round);
      Tensor input = mail.take(action);
      const bool forward = action.kind == Action::forward;
      const ProfileRange range(backend.device(), forward ? "forward" : "backward",
                               forward ? Phase::forward : Phase::backward);
      Tape& tape = round.tapes
                       .try_emplace(action.chunk, round.context,
                                    with_backward ? Keep::everything : Keep::nothing)
                       .first->second;
      mail.put(action, forward ? tape.forward(stage(action, round, unit_bins), std::move(input))
                               : tape.backward(std::move(input)));
      const bool last =
          with_backward ? !forward && action.chunk == 0 : action.chunk + 1 == std::ssize(chunks);
      if (!last) continue;
      rounds.erase(action.round);
      if (action.round < own_rounds && feed.end) feed.end(action.round);
    }
    mail.finish();
  }

  const Config& config;
  Mesh& mesh;
  Backend& backend;
  int64_t width;
  int64_t capacity;
  std::vector<Unit> chain;
  std::vector<UnitRange> chunks;
  std::vector<StageOwnership> ownerships;
  ShardedState state;
  Decoder decoder;
  ShardedUnits units;

 private:
  TapeContext context_for(const DecoderInputs* inputs) {
    TapeContext context{backend, capacity, [this] { mesh.progress(); }};
    if (const int64_t slices = mesh.tensor().size(); slices > 1 && inputs != nullptr) {
      context.slice_tokens = inputs->ids.size() / slices;
      context.slice_capacity = capacity / slices;
    }
    return context;
  }

  Tensor room_between_units(const Round& round) const {
    const int64_t tokens = round.inputs->ids.size() / mesh.tensor().size();
    return Tape(round.context, Keep::nothing).per_token(state.precision(), tokens, width);
  }

  Function stage(const Action& action, const Round& round, const View& unit_bins) {
    return [this, action, &round, &unit_bins](Tape& tape, Var x) {
      for (size_t unit = chunks[action.chunk].first; unit < chunks[action.chunk].end; ++unit) {
        Function function = round.inputs != nullptr
                                ? with_recompute(unit, decoder.function(unit, *round.inputs))
                                : sit_out;
        x = units.sharded(unit, action.round, std::move(function))(tape, x);
        if (unit_bins && x.value) {
          add_squares(x.value, unit_bins.row_range(narrow<int64_t>(unit), 1));
        }
      }
      return x;
    };
  }

  Function with_recompute(size_t unit, Function function) const {
    const std::optional<int64_t> layer = decoder.layer_of(unit);
    const Recompute mode = layer ? recompute_of_layer(config.train, *layer) : Recompute::none;
    if (mode == Recompute::none) return function;
    return mode == Recompute::full ? recomputed(std::move(function))
                                   : selectively_recomputed(std::move(function));
  }

  void add_squares(const View& values, const View& bins) {
    const Tensor wide = backend.activations()
                            .zeros(DType::fp32, 1, round_up(capacity * width, kNormBlock))
                            .flat_range(0, round_up(values.size(), kNormBlock));
    backend.kernels().cast(values.flat_range(0, values.size()), wide.flat_range(0, values.size()));
    backend.kernels().exact_sum_squares(wide, bins);
  }
};

ShardedModel::ShardedModel(const Config& config, const ModelOptions& model,
                           const Placement& placement, Use use)
    : parts_(std::make_unique<Parts>(config, model, placement,
                                     groups_for(model, *placement.mesh, use))) {}

ShardedModel::~ShardedModel() = default;

ShardedState& ShardedModel::state() const { return parts_->state; }
const std::vector<Unit>& ShardedModel::units() const { return parts_->chain; }

void ShardedModel::fill_frozen(WeightSource& source) {
  parts_->state.fill_frozen(std::bind_front(read_slice, std::ref(source)));
}

int64_t ShardedModel::token_capacity() const { return parts_->capacity; }

int64_t ShardedModel::padded_tokens(int64_t real) const {
  return std::min(round_up(round_up(real, kPaddedTokenMultiple), parts_->mesh.tensor().size()),
                  parts_->capacity);
}

bool ShardedModel::holds_head() const { return parts_->chunks.back().end == parts_->chain.size(); }

bool ShardedModel::reports_losses() const {
  return holds_head() && parts_->mesh.tensor().rank() == 0;
}

void ShardedModel::forward_backward(const MicroBatchIterator& feed) {
  parts_->units.begin_gradient(feed.micro_batches);
  parts_->run(feed, true);
  const ProfileRange range(parts_->backend.device(), "gradient sums", Phase::backward);
  parts_->units.end_gradient();
}

void ShardedModel::evaluate(const MicroBatchIterator& feed) { parts_->run(feed, false); }

std::vector<double> ShardedModel::output_squares(const MicroBatchIterator& feed) {
  const Tensor bins =
      parts_->backend.allocator().zeros(DType::int64, std::ssize(units()), kExactSumBins);
  parts_->run(feed, false, bins);
  const Tensor totals = sum_over_ranks(bins);
  std::vector<double> squares(totals.rows);
  for (int64_t unit = 0; unit < totals.rows; ++unit) {
    squares[unit] = exact_total({totals.row_range(unit, 1).as<int64_t>(), kExactSumBins});
  }
  return squares;
}

void ShardedModel::hold_head() {
  if (holds_head()) parts_->units.hold(units().size() - 1);
}

void ShardedModel::release_head() {
  if (holds_head()) parts_->units.let_go();
}

Tensor ShardedModel::sum_over_ranks(const Tensor& values) {
  Communicator& everyone = parts_->mesh.all();
  Device& device = parts_->backend.device();
  everyone.all_reduce(values, device.record(Stream::compute))->finish();
  Tensor totals =
      parts_->backend.allocator().empty(values.dtype, values.rows, values.cols, Place::host);
  device.copy(values, totals, Stream::compute);
  everyone.block_host(device.record(Stream::compute));
  return totals;
}

GradientMetrics ShardedModel::gradient_metrics() const { return parts_->units.gradient_metrics(); }

}  // namespace lockstep
