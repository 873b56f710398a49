#include "train/step/sharded_model.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "autograd/recompute.h"
#include "core/exact_sum.h"
#include "core/integers.h"
#include "parallel/expert/expert_parallel.h"
#include "parallel/pipeline/executor.h"
#include "train/setup/fp8_setup.h"
#include "train/setup/layout.h"

namespace lockstep {
namespace {

// Keeps the number of different shapes small.
constexpr int64_t kPaddedTokenMultiple = 64;

}  // namespace

class ShardedModel::Parts {
 public:
  Parts(const Config& run_config, const ModelOptions& options, const Placement& placement, Use use)
      : config(run_config),
        mesh(*placement.mesh),
        backend(*placement.backend),
        width(options.shape.hidden_size),
        capacity(round_up(
            std::min(config.train.micro_batch, config.train.global_batch) * config.data.seq_len,
            token_multiple(config.train, mesh.tensor().size()))),
        decoder(options, TensorGroup(mesh.tensor()), mesh.expert_part(),
                make_expert_group(mesh.along(Axis::expert), config.train.reproducible)),
        chunks(chunks_of_rank(config, options, mesh.pipeline().rank())),
        state(make_state(placement.precision, use)),
        units(decoder.units(), chunks, state, config.train.reproducible),
        fp8(make_fp8_context(config, mesh, backend.device())) {
    decoder.bind(state.buffers(), config.data.seq_len, backend);
    decoder.set_fp8(fp8.get());
  }

  // `unit_bins`, if any, takes the squares of each unit's output.
  void run(const MicroBatchIterator& batches, bool with_backward, const View& unit_bins = {}) {
    if (fp8) ++fp8->weights_version;
    run_pipeline_schedule(units, pipeline_shape(config.parallel), batches.micro_batches,
                          with_backward, [&](int64_t micro_step, bool has_micro_batch) {
                            MicroStep step = has_micro_batch
                                                 ? with_inputs(batches, micro_step, unit_bins)
                                                 : without_inputs(batches);
                            step.before_backward = batches.before_backward;
                            return step;
                          });
  }

  const Config& config;
  Mesh& mesh;
  Backend& backend;
  int64_t width;
  int64_t capacity;
  Decoder decoder;
  std::vector<UnitRange> chunks;
  ShardedState state;
  ShardedUnits units;
  std::unique_ptr<Fp8Context> fp8;

 private:
  ShardedState make_state(DType precision, Use use) {
    std::vector<FlatParameter> flats = decoder.flats(use == Use::frozen);
    const std::vector<StageOwnership> owned =
        stage_ownership(decoder.units(), chunks, flats.size());
    return {std::move(flats), precision, config.parallel, backend, mesh, owned};
  }

  MicroStep without_inputs(const MicroBatchIterator& batches) {
    return {.context = {backend, capacity, [this] { mesh.progress(); }},
            .function = [this, &batches](size_t unit) {
              return with_recompute(unit,
                                    decoder.function(unit, nullptr, batches.without_adapters));
            }};
  }

  MicroStep with_inputs(const MicroBatchIterator& batches, int64_t micro_step,
                        const View& unit_bins) {
    const DecoderInputs& inputs = batches.begin(micro_step);
    const int64_t slices = mesh.tensor().size();
    MicroStep step = without_inputs(batches);
    step.activation_rows = inputs.ids.size() / slices;
    step.activation_cols = width;
    if (slices > 1) {
      step.context.slice_tokens = step.activation_rows;
      step.context.slice_capacity = capacity / slices;
    }
    step.function = [this, &batches, &inputs, unit_bins](size_t unit) {
      Function function =
          with_recompute(unit, decoder.function(unit, &inputs, batches.without_adapters));
      if (!unit_bins) return function;
      return measured(std::move(function), unit_bins.row_range(narrow<int64_t>(unit), 1));
    };
    if (batches.end) step.end = std::bind_front(batches.end, micro_step);
    return step;
  }

  Function measured(Function function, const View& bins) {
    return [this, function = std::move(function), bins](Tape& tape, const Var& x) {
      Var y = function(tape, x);
      if (y.value) add_squares(y.value, bins);
      return y;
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
    : parts_(std::make_unique<Parts>(config, model, placement, use)) {}

ShardedModel::~ShardedModel() = default;

ShardedState& ShardedModel::state() const { return parts_->state; }
const std::vector<Unit>& ShardedModel::units() const { return parts_->decoder.units(); }

std::vector<RouterSite> ShardedModel::routers() const { return parts_->decoder.routers(); }

void ShardedModel::fill_frozen(WeightSource& source) {
  parts_->state.fill_frozen(std::bind_front(read_slice, std::ref(source)));
}

int64_t ShardedModel::token_capacity() const { return parts_->capacity; }

int64_t ShardedModel::padded_tokens(int64_t real) const {
  const int64_t multiple = token_multiple(parts_->config.train, parts_->mesh.tensor().size());
  return std::min(round_up(round_up(real, kPaddedTokenMultiple), multiple), parts_->capacity);
}

bool ShardedModel::holds_head() const { return parts_->chunks.back().end == units().size(); }

bool ShardedModel::reports_losses() const {
  return holds_head() && parts_->mesh.tensor().rank() == 0;
}

void ShardedModel::forward_backward(const MicroBatchIterator& batches) {
  parts_->units.begin_gradient(batches.micro_batches);
  parts_->run(batches, true);
  const ProfileRange range(parts_->backend.device(), "gradient sums", Phase::backward);
  parts_->units.end_gradient();
}

void ShardedModel::evaluate(const MicroBatchIterator& batches) { parts_->run(batches, false); }

std::vector<double> ShardedModel::output_squares(const MicroBatchIterator& batches) {
  const Tensor bins =
      parts_->backend.allocator().zeros(DType::int64, std::ssize(units()), kExactSumBins);
  parts_->run(batches, false, bins);
  const Tensor totals = sum_over_ranks(bins);
  std::vector<double> squares(totals.rows);
  for (int64_t unit = 0; unit < totals.rows; ++unit) {
    squares[unit] = exact_total({totals.row_range(unit, 1).as<int64_t>(), kExactSumBins});
  }
  return squares;
}

void ShardedModel::hold_head() {
  if (holds_head()) parts_->units.unshard(units().size() - 1);
}

void ShardedModel::release_head() {
  if (holds_head()) parts_->units.reshard();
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
