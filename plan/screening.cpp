#include "plan/screening.h"

#include <algorithm>
#include <cmath>

#include "core/integers.h"
#include "model/flops.h"
#include "model/parameters.h"
#include "train/setup/layout.h"
#include "train/setup/precision.h"

namespace lockstep {
namespace {

constexpr double real(int64_t count) { return static_cast<double>(count); }

// Adds up what a rank sends to groups of `size` ranks that lie `stride` ranks apart.
struct Links {
  // A ring leaves each node once, and the group's ranks there share that.
  double ring(double bytes, double size, double stride) {
    const double sent = bytes * (size - 1) / size;
    const double near = near_ranks(size, stride);
    return send(sent, near < size ? sent / near : 0);
  }
  double all_to_all(double bytes, double size, double stride) {
    const double near = near_ranks(size, stride);
    return send(bytes * (near - 1) / size, bytes * (size - near) / size);
  }
  double near_ranks(double size, double stride) const {
    return std::clamp(cluster.ranks_per_node / stride, 1.0, size);
  }
  // Returns the seconds.
  double send(double near, double far) {
    between_nodes += far;
    return std::max(near / cluster.hardware.link_rate, far / cluster.hardware.network_rate);
  }

  const Cluster& cluster;
  double between_nodes = 0;
};

}  // namespace

// The parts of the whole that fall to a candidate's busiest rank.
struct Screening::Shares {
  double micro_steps = 0;
  double rows = 0;        // of a micro-batch
  double recomputed = 0;  // of the blocks
  double stage = 0;       // of the model, for its place in the pipeline
  double whole = 0;       // of a state that is not sharded
  double sharded = 0;
};

Screening::Screening(Config config, const Cluster& cluster)
    : cluster_(cluster),
      shape_(config.model.shape),
      row_tokens_(real(config.data.seq_len)),
      element_bytes_(real(size_of(
          precision_of(config, cluster.hardware.automatic_precision, cluster.hardware.is_gpu)))),
      counts_loads_(shape_.num_experts > 0 && shape_.router_aux_loss_coef > 0 &&
                    config.balance.aux_loss_scope != AuxLossScope::row) {
  const double parameters = real(parameter_count(shape_));
  const int64_t layers = shape_.num_hidden_layers;
  for (int64_t layer = 0; layer < layers; ++layer)
    sparse_layers_ += shape_.is_sparse(layer) ? 1 : 0;
  expert_share_ = sparse_layers_ *
                  real(3 * shape_.num_experts * shape_.expert_size() * shape_.hidden_size) /
                  parameters;
  table_share_ = real(shape_.vocab_size * shape_.hidden_size) / parameters;
  const AttentionPairs pairs = attention_pairs(shape_, full_row_documents(config));
  head_in_blocks_ = unit_flops(config.model, layers + 1, config.data.seq_len, pairs).total() /
                    unit_flops(config.model, layers, config.data.seq_len, pairs).total();

  ParallelOptions& parallel = config.parallel;
  parallel.pipeline = parallel.expert = parallel.context = parallel.zero_stage = 1;
  parallel.offload = Offload::none;
  config.train.recompute_layers.reset();
  config.balance.aux_loss_scope = AuxLossScope::row;
  const auto probe = [&](int64_t micro_batches, int64_t rows, Recompute mode = Recompute::none) {
    config.train.global_batch = micro_batches * rows;
    config.train.micro_batch = rows;
    config.train.recompute = mode;
    const RankCount count =
        dry_run(config, {.tensor = narrow<int>(parallel.tensor)}, 0, cluster.hardware);
    state_ = count.memory;
    return Estimate{step_seconds(count.work, 0), real(count.memory.peak - count.memory.state)};
  };
  const Estimate one = probe(1, 1);
  const double pass_seconds = probe(2, 1).seconds - one.seconds;
  update_seconds_ = one.seconds - pass_seconds;
  if (2 * config.data.seq_len <= kMostPlannedTokens) {
    const Estimate two = probe(1, 2);
    micro_batch_seconds_ = std::max(pass_seconds - (two.seconds - one.seconds), 0.0);
    micro_batch_bytes_ = std::max(2 * one.peak - two.peak, 0.0);
  }
  row_seconds_ = pass_seconds - micro_batch_seconds_;
  for (const Recompute mode : {Recompute::none, Recompute::selective, Recompute::full}) {
    const Estimate pass = mode == Recompute::none ? one : probe(1, 1, mode);
    slowdown_.at(static_cast<size_t>(mode)) = (pass.seconds - update_seconds_) / pass_seconds;
    row_bytes_.at(static_cast<size_t>(mode)) = std::max(pass.peak - micro_batch_bytes_, 0.0);
  }
}

double Screening::peak_of(const Candidate& candidate, const Shares& shares) const {
  const ParallelOptions& parallel = candidate.parallel;
  const double layers = real(shape_.num_hidden_layers);
  const double unit = std::max(
      table_share_, (1 - expert_share_ + expert_share_ / real(parallel.expert)) / (layers + 1));
  // Two units of a sharded state are whole at a time.
  const auto held = [&](int64_t bytes, int64_t sharded_from) {
    if (parallel.zero_stage < sharded_from) return real(bytes) * shares.whole;
    return real(bytes) * (2 * unit + (parallel.offload == Offload::all ? 0 : shares.sharded));
  };
  const double state =
      held(state_.weights + state_.frozen, 3) + held(state_.gradients, 2) +
      (parallel.offload == Offload::none ? real(state_.optimizer) * shares.sharded : 0);

  const auto [ranks, chunks] = pipeline_shape(parallel);
  const double warm_up = chunks == 1 ? ranks : (chunks + 1) * ranks - 1;
  const double in_flight = std::min(warm_up, shares.micro_steps * chunks) / chunks;
  const double kept =
      std::lerp(row_bytes_[0], row_bytes_.at(static_cast<size_t>(candidate.train.recompute)),
                shares.recomputed);
  return state + micro_batch_bytes_ +
         shares.rows * std::max(kept * in_flight * shares.stage, row_bytes_[0] / layers);
}

Estimate Screening::estimate(const Candidate& candidate, int64_t shard) const {
  const auto& [train, parallel] = candidate;
  const Hardware& hardware = cluster_.hardware;
  const PipelineShape pipeline = pipeline_shape(parallel);
  const int64_t data = cluster_.ranks / (parallel.tensor * parallel.pipeline);
  const double tensor = real(parallel.tensor);
  const double context = real(parallel.context);
  const double expert = real(parallel.expert);
  const double layers = real(shape_.num_hidden_layers);
  const double expert_shard = std::max(real(shard) / expert, 1.0);
  const double blocks = layers + head_in_blocks_;
  const double steps =
      real(ceil_div(ceil_div(train.global_batch, train.micro_batch), data / parallel.context));
  // Stages hold whole blocks.
  const double stage =
      pipeline.ranks == 1 ? 1 : pipeline.chunks * std::ceil(blocks / pipeline.stages()) / blocks;
  const double dense = stage * (1 - expert_share_);
  const double routed = stage * expert_share_ / expert;
  const Shares shares{
      .micro_steps = steps,
      .rows = real(train.micro_batch) / context,
      .recomputed = train.recompute_layers ? real(*train.recompute_layers) / layers : 1,
      .stage = stage,
      .whole = dense + routed,
      .sharded = dense / real(shard) + routed / expert_shard};

  const double counting = counts_loads_ && (steps > 1 || pipeline.ranks > 1) ? 1 : 0;
  const double forwards =
      1 + counting + (train.recompute == Recompute::full ? shares.recomputed : 0);
  const double slowdown =
      std::lerp(1.0, slowdown_.at(static_cast<size_t>(train.recompute)), shares.recomputed);
  // What a micro-batch costs however small it is goes mostly to reading and writing its weights.
  const double pass = micro_batch_seconds_ * shares.whole + stage * shares.rows * row_seconds_;
  Work work{.kernel_seconds =
                steps * pass * (slowdown + counting / 3) + update_seconds_ * shares.sharded};

  Links links{cluster_};
  const double weights = real(state_.weights);
  const double gradients = real(state_.gradients);
  const double gathers = parallel.zero_stage == 3 ? (2 + counting) * steps : 1;
  const double reductions = parallel.zero_stage > 1 || train.reproducible ? steps : 1;
  // Frozen weights are gathered only at stage 3.
  const double gathered =
      parallel.zero_stage == 3 ? weights : std::min(weights, gradients * element_bytes_ / 4);
  const double state = gathers * gathered + reductions * gradients;
  work.overlap_seconds =
      links.ring(state * dense, real(shard), tensor) +
      links.ring(state * routed, expert_shard, tensor * expert) +
      links.ring(2 * gradients * shares.sharded, real(data / shard), tensor * real(shard));

  // One value for each of the rank's tokens in a step.
  const double column = steps * shares.rows * row_tokens_ * element_bytes_;
  const double stream = column * real(shape_.hidden_size);
  if (pipeline.ranks > 1) {
    work.overlap_seconds +=
        links.all_to_all(4 * pipeline.chunks * stream / tensor, 2, tensor * real(data));
  }
  work.tensor_seconds = links.all_to_all(
      2 * (forwards + 1) * real(shape_.num_experts_per_tok) * stream * sparse_layers_ * stage,
      expert, tensor);
  if (parallel.context > 1) {
    const double keys = std::max(real(shape_.num_key_value_heads) / tensor, 1.0) *
                        real(shape_.qk_head_size() + shape_.v_head_size());
    work.overlap_seconds += links.all_to_all(
        (forwards + 2) * column * context * keys * layers * stage, context, tensor);
    // Merging a block of the ring reads and writes the fp32 result.
    work.kernel_seconds +=
        5 * (forwards + 1) * stream / tensor * context * layers * stage / hardware.memory_rate;
  }
  if (parallel.offload != Offload::none) {
    const double copied = parallel.offload == Offload::all ? state + (reductions - 1) * gradients
                                                           : gathered + gradients;
    work.offload_seconds =
        shares.sharded * (copied / hardware.offload_rate +
                          2 * (real(state_.optimizer) + gradients) / hardware.host_memory_rate);
  }
  const double bubble = (pipeline.ranks - 1) / (steps * pipeline.chunks + pipeline.ranks - 1);
  return {step_seconds(work, bubble), peak_of(candidate, shares), links.between_nodes};
}

}  // namespace lockstep
