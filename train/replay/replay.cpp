#include "train/replay/replay.h"

#include <algorithm>
#include <limits>

#include "checkpoint/launches.h"
#include "checkpoint/resume_policy.h"
#include "checkpoint/run_start.h"
#include "core/error.h"
#include "data/prepare_corpus.h"
#include "monitor/logs/console.h"
#include "monitor/spikes/diagnosis.h"
#include "train/loop/spike_detector.h"
#include "train/setup/kernel_setup.h"
#include "train/setup/layout.h"
#include "train/setup/run_facts.h"

namespace lockstep {
namespace {

// Keeps as much of the run's layout as these ranks can have.
Config fit_to_ranks(const ReplayRequest& request, std::vector<std::string> overrides,
                    World& world) {
  const std::vector<int> nodes = nodes_of_ranks(world);
  for (const char* simpler : {"parallel.shard_group=all", "parallel.expert=1",
                              "parallel.pipeline=1", "parallel.context=1", "parallel.tensor=1"}) {
    Config config = request.config_with(overrides);
    try {
      lay_out(config, nodes);
      return config;
    } catch (const InputError&) {
      overrides.emplace_back(simpler);
    }
  }
  return request.config_with(overrides);
}

// Why a replay's layout cannot give the launch's bits. Empty if it can.
std::string other_degree(const Launch& launch, const Config& replay) {
  for (const char* key : kRoundingDegrees) {
    const std::string then = std::to_string(degree_of(launch, key));
    const std::string& now = replay.values.at(key);
    if (then == now) continue;
    return fmt::format("the run had {} {}, which changes the bits, and this replay has {}", key,
                       then, now);
  }
  return {};
}

// The steps that one launch took, and all that it takes to do them again.
struct ReplaySegment {
  ReplaySegment(const Config& launch_config, const Launch& launch, const RowRanges& left_out,
                const Planner& planner, World& world, const Notify& notify)
      : after_step(launch.after_step),
        placement(place(launch_config, world, notify)),
        config(planner.choose(launch_config, placement, world)),
        data(without_validation(config.data),
             loader_options(config, placement.mesh->batch_rank(), placement.mesh->batch_ranks()),
             notify),
        trainer(config, placement),
        detector(config, placement, world, trainer, data) {
    data.leave_out(left_out);
  }

  static DataOptions without_validation(DataOptions data) {
    if (!training_depends_on_validation(data)) data.valid.clear();
    return data;
  }

  Device& device() const { return placement.backend->device(); }

  int64_t after_step;
  Placement placement;
  Config config;
  DataLoader data;
  Trainer trainer;
  SpikeDetector detector;
};

void require_same_inputs(const RunIdentity& run, const ReplaySegment& segment,
                         const std::string& teacher) {
  const std::vector<SourceFingerprint> sources = segment.data.fingerprints();
  if (!std::ranges::equal(sources, run.data_fingerprints, {}, &SourceFingerprint::hash)) {
    refuse(
        "data.train is not what the run in {} was trained on; point --set data.train at the same "
        "content",
        segment.config.run.dir.string());
  }
  if (teacher != run.teacher) {
    refuse("distill.teacher holds other weights than the run in {} learnt from",
           segment.config.run.dir.string());
  }
}

std::vector<ParameterShard> all_shards(const Trainer& trainer) {
  const StateShards shards = trainer.shards(ShardExtent::updated);
  std::vector<ParameterShard> all;
  for (const auto& [state, list] : by_state(shards))
    all.insert(all.end(), list.begin(), list.end());
  return all;
}

class Replayer {
 public:
  Replayer(const ReplayRequest& request, World& world)
      : request_(request),
        world_(world),
        console_(world.is_root()),
        identity_(read_identity(request.run)) {}

  Replayed run() {
    const int64_t wanted = request_.step;
    read_rollbacks_in_force();
    if (!read_records(wanted).contains(wanted)) refuse_unrecorded(wanted);
    load();
    Replayed replayed{.from_step = step()};
    console_.say(fmt::format("replaying from step {}", step()));
    const RecordedSteps records = read_records(step() + 1);
    while (true) {
      const auto record = records.find(step() + 1);
      if (record == records.end()) refuse_unrecorded(step() + 1);
      replayed.recorded = record->second;
      const ComputedStep computed = compute_next(replayed.recorded.lr);
      compare_hashes(computed, replayed);
      const Verdict verdict = now_->detector.judge(computed);
      if (computed.number == wanted) return conclude(computed, verdict, std::move(replayed));
      remember(computed, verdict, replayed.recorded.spike);
      replayed.recorded.skipped ? now_->trainer.discard() : now_->trainer.apply(computed.lr);
      console_.show({.step = step(),
                     .loss = computed.result.loss,
                     .grad_norm = computed.result.grad_norm,
                     .lr = computed.lr,
                     .tokens_per_s = NAN,
                     .mfu = NAN},
                    wanted);
    }
  }

 private:
  int64_t step() const { return now_->trainer.counters().step; }

  void read_rollbacks_in_force() {
    rollbacks_ = read_rollbacks(request_.run);
    latest_start_ = request_.step - 1;
    if (!request_.before_rollback) {
      for (size_t index = 0; index < rollbacks_.size(); ++index) {
        if (rollbacks_[index].step != request_.step) continue;
        console_.say(fmt::format(
            "this is step {} as it was done again; for its spike, add --before-rollback {}",
            request_.step, index + 1));
      }
      left_out_ = rows_left_out_by(rollbacks_);
      return;
    }
    const int64_t count = *request_.before_rollback;
    if (count > std::ssize(rollbacks_)) {
      refuse("--before-rollback is {}, but the run has had {} rollback(s)", count,
             rollbacks_.size());
    }
    for (const Rollback& later : std::span(rollbacks_).subspan(count - 1)) {
      latest_start_ = std::min(latest_start_, later.to_step);
    }
    rollbacks_.resize(count);
    left_out_ = rows_left_out_by(std::span(rollbacks_).first(count - 1));
  }

  RecordedSteps read_records(int64_t first) const {
    return request_.before_rollback ? read_undone_steps(request_.run, first, rollbacks_)
                                    : read_recorded_steps(request_.run, first, request_.step);
  }

  [[noreturn]] void refuse_unrecorded(int64_t step) const {
    if (request_.before_rollback) {
      refuse("{} has no record of step {} from before rollback {}, whose spike was at step {}",
             request_.run.string(), step, rollbacks_.size(), rollbacks_.back().step);
    }
    const RecordedSteps all =
        read_recorded_steps(request_.run, 1, std::numeric_limits<int64_t>::max());
    refuse("{} has no step {} in its metrics.jsonl, which holds {}", request_.run.string(), step,
           all.empty() ? "none"
                       : fmt::format("steps {} to {}", all.begin()->first, all.rbegin()->first));
  }

  Launch launch_at(int64_t step) const {
    std::optional<Launch> launch = settings_at(request_.run, step);
    if (!launch) refuse("{} has no record of its settings at step {}", request_.run.string(), step);
    return *launch;
  }

  void enter(const Launch& launch) {
    now_.reset();
    // One layout serves the whole way, so it is that of the step asked for.
    std::vector<std::string> overrides = overrides_of(launch);
    for (const char* key : kRoundingDegrees) {
      overrides.push_back(fmt::format("{}={}", key, degree_of(launch_at(request_.step), key)));
    }
    now_ = std::make_unique<ReplaySegment>(fit_to_ranks(request_, std::move(overrides), world_),
                                           launch, left_out_, request_.planner, world_,
                                           [](std::string_view) {});
    repeat_kernel_setup(request_.run, now_->config, now_->placement, world_, console_.notify());
    other_degree_ = other_degree(launch, now_->config);
    world_.set_timeout(now_->config.parallel.timeout_seconds);
    require_same_inputs(identity_, *now_, now_->trainer.load_teacher(console_.notify()));
  }

  // The loss scale that is loaded suits the precision of the launch that was entered, so a start
  // that turns out to lie in an earlier launch is loaded again.
  void load() {
    do {
      enter(launch_at(latest_start_ + 1));
      start_ = load_for_replay(now_->config, now_->placement.precision, latest_start_ + 1,
                               now_->trainer.shards(ShardExtent::updated), world_, now_->device(),
                               console_.notify());
      latest_start_ = start_.progress ? start_.progress->counters.step : 0;
    } while (launch_at(latest_start_ + 1).after_step != now_->after_step);
    resume_from(start_.progress, !start_.resumed);
  }

  // As a resume would, but through host memory in place of a checkpoint.
  void change_to(const Launch& launch) {
    now_->trainer.synchronize();
    Progress progress{now_->trainer.counters(), position_, now_->detector.state()};
    const DType precision = now_->placement.precision;
    std::vector<std::vector<float>> values;
    for (const ParameterShard& shard : all_shards(now_->trainer)) {
      download_now(now_->device(), shard.values, values.emplace_back(shard.values.size()).data());
    }
    enter(launch);
    size_t next = 0;
    for (const ParameterShard& shard : all_shards(now_->trainer)) {
      const std::vector<float>& kept = values.at(next++);
      require(std::ssize(kept) == shard.values.size(), "the layout changed during a replay");
      upload_now(now_->device(), kept.data(), shard.values);
    }
    if (now_->placement.precision != precision) {
      progress.counters = with_first_scale(progress.counters, now_->placement.precision,
                                           now_->config.optim.loss_scale);
    }
    resume_from(progress, false);
  }

  void resume_from(const std::optional<Progress>& progress, bool forked) {
    Trainer& trainer = now_->trainer;
    if (trainer.needs_starting_model()) trainer.fill_from_starting_model(*start_.starting_model);
    trainer.start(progress ? std::optional(progress->counters) : std::nullopt);
    if (progress) {
      now_->detector.restore(*progress, forked);
      forked ? now_->data.fork(progress->data_position, step())
             : now_->data.seek(progress->data_position, step());
    }
    position_ = now_->data.position();
  }

  ComputedStep compute_next(double lr) {
    const auto launch = std::ranges::find(identity_.launches, step(), &Launch::after_step);
    if (launch != identity_.launches.end() && step() != now_->after_step) change_to(*launch);
    ComputedStep next{step() + 1, lr, position_, now_->data.next()};
    next.result = now_->trainer.compute(next.loaded.batch);
    position_ = next.loaded.position;
    return next;
  }

  // As the run did: a later spike's cause may be that of an earlier one.
  void remember(const ComputedStep& computed, const Verdict& verdict, bool spike) const {
    SpikeDetector& detector = now_->detector;
    if (spike) {
      const Diagnosis diagnosis = diagnose(detector.gather(computed, verdict, true));
      detector.history().add_spike(computed.number, name_of(diagnosis.cause));
    }
    if (computed.result.skip != Skip::no_targets) detector.remember(computed, verdict);
  }

  void compare_hashes(const ComputedStep& computed, Replayed& replayed) const {
    const std::string& recorded = replayed.recorded.gradient_hash;
    const Config& config = now_->config;
    replayed.gradient_hash = computed.gradient_hash();
    // These two spoil the bits of all later steps too.
    if (!config.train.reproducible) {
      replayed.why_no_comparison = "the run is not reproducible (train.reproducible)";
    } else if (!other_degree_.empty()) {
      replayed.why_no_comparison = other_degree_;
    }
    if (!replayed.why_no_comparison.empty()) return;
    if (!recorded.empty() && recorded != replayed.gradient_hash && !replayed.first_difference) {
      // A resume after the rollback has overwritten the record of the undone steps' settings.
      if (request_.before_rollback && now_->after_step >= rollbacks_.back().to_step &&
          identity_.launches.size() > 1) {
        replayed.why_no_comparison = "a resume has changed the settings that these steps had";
        return;
      }
      replayed.first_difference = computed.number;
    }
    if (recorded.empty() && computed.number == request_.step) {
      replayed.why_no_comparison = "the run recorded none for this step";
    }
  }

  Replayed conclude(const ComputedStep& computed, const Verdict& verdict, Replayed replayed) {
    replayed.evidence =
        now_->detector.gather(computed, verdict, computed.result.skip != Skip::no_targets);
    now_->trainer.synchronize();
    world_.barrier();
    return replayed;
  }

  const ReplayRequest& request_;
  World& world_;
  Console console_;
  RunIdentity identity_;
  std::vector<Rollback> rollbacks_;  // with --before-rollback, up to that one
  RowRanges left_out_;
  int64_t latest_start_ = 0;  // later checkpoints are too late, or of other rows
  std::string other_degree_;
  RunStart start_;
  std::unique_ptr<ReplaySegment> now_;
  std::string position_;
};

}  // namespace

Replayed replay(const ReplayRequest& request, World& world) {
  return Replayer(request, world).run();
}

}  // namespace lockstep
