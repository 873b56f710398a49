#include "tests/checkpoint/fake_job.h"

#include <gmock/gmock.h>

#include <barrier>
#include <cstring>
#include <thread>

#include "checkpoint/run_start.h"
#include "checkpoint/weights_hash.h"
#include "core/allocator.h"
#include "core/error.h"
#include "core/random.h"
#include "model/parameters.h"

namespace lockstep::testing {
namespace {

struct Meeting {
  explicit Meeting(int ranks) : gate(ranks), messages(ranks) {}
  std::barrier<> gate;
  std::vector<std::string> messages;
};

class ThreadWorld : public World {
 public:
  ThreadWorld(Meeting& meeting, int rank) : meeting_(meeting), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(meeting_.messages.size()); }
  int node_rank() const override { return rank(); }
  int node_size() const override { return size(); }
  std::vector<std::string> all_gather(std::string_view mine) override {
    meeting_.messages[rank_] = mine;
    meeting_.gate.arrive_and_wait();
    std::vector<std::string> all = meeting_.messages;
    meeting_.gate.arrive_and_wait();
    return all;
  }
  void set_timeout(double /*seconds*/) override {}
  void wait_until(const std::function<bool()>& done) override {
    while (!done()) std::this_thread::yield();
  }
  void heartbeat() override {}
  void finish() override {}
  [[noreturn]] void abort(int /*status*/, std::string_view message) override {
    fail("{}", message);
  }

 private:
  Meeting& meeting_;
  int rank_;
};

class LaggingDevice : public Device {
 public:
  std::string name() const override { return "lagging"; }
  bool is_host() const override { return false; }
  void* allocate(int64_t bytes, Place place) override {
    if (place == Place::host && lacks_host_memory) throw OutOfMemory("no pinned memory");
    return new std::byte[bytes];
  }
  void release(void* memory, int64_t /*bytes*/, Place /*place*/) noexcept override {
    delete[] static_cast<std::byte*>(memory);
  }
  void copy(const View& from, const View& to, Stream /*stream*/) override {
    copies_.emplace_back(from, to);
  }
  void zero(const View& view, Stream /*stream*/) override {
    std::memset(view.data, 0, view.bytes());
  }
  EventPtr record(Stream /*stream*/) override { return std::make_shared<Drain>(copies_); }
  void wait(Stream /*stream*/, const EventPtr& /*event*/) override {}
  void begin_range(const char* /*label*/) override {}
  void end_range() noexcept override {}

  bool lacks_host_memory = false;

 private:
  using Copies = std::vector<std::pair<View, View>>;
  struct Drain : Event {
    explicit Drain(Copies& waiting) : copies(waiting) {}
    bool reached() override { return copies.empty(); }
    void block_host() override {
      for (const auto& [from, to] : copies) std::memcpy(to.data, from.data, from.bytes());
      copies.clear();
    }
    Copies& copies;
  };
  Copies copies_;
};

// The trained groups, with each matrix split by rows or columns. The first rank has the vectors.
std::vector<FlatParameter> sliced_groups(const ModelOptions& model, TensorPart part) {
  std::vector<FlatParameter> groups;
  for (const FlatParameter& whole : flat_parameters(model)) {
    if (whole.frozen) continue;
    FlatParameter& group = groups.emplace_back();
    for (Parameter parameter : whole.parameters) {
      const int axis =
          parameter.shape.size() == 2 && parameter.shape[1] >= parameter.shape[0] ? 1 : 0;
      if (parameter.shape.size() == 2) {
        parameter.slice = split_slice(axis, parameter.shape[axis], 1, part);
      } else if (part.rank > 0) {
        continue;
      }
      parameter.offset = group.size();
      group.parameters.push_back(parameter);
    }
  }
  return groups;
}

// Each group is cut evenly among the ranks with the same boxes, so pieces begin and end in mid-row.
class FakeState {
 public:
  FakeState(const FakeJob& job, const World& world, Allocator& allocator)
      : groups_(sliced_groups(job.config.model, {world.rank() % job.tensor, job.tensor})) {
    const int shard = world.rank() / job.tensor;
    const int shards = world.size() / job.tensor;
    for (const FlatParameter& group : groups_) {
      const int64_t begin = group.size() * shard / shards;
      const int64_t end = group.size() * (shard + 1) / shards;
      for (const Parameter& parameter : group.parameters) {
        const int64_t first = std::max(begin, parameter.offset);
        const int64_t count = std::min(end, parameter.offset + parameter.size()) - first;
        if (count <= 0) continue;
        for (std::vector<ParameterShard>* list : lists()) {
          list->push_back(
              {&parameter, first - parameter.offset, allocator.empty(DType::fp32, 1, count)});
        }
      }
    }
  }

  const StateShards& pieces() const { return pieces_; }

  // Returns how many values that changed.
  int64_t set_to(int64_t step) {
    int64_t changed = 0;
    for (int state = 0; state < 3; ++state) {
      for (const ParameterShard& piece : *lists()[state]) {
        for_each_run(
            *piece.parameter, piece.first, piece.values.size(), [&](const ElementRun& run) {
              for (int64_t i = 0; i < run.count; ++i) {
                const float value = fake_value(step, state, *piece.parameter, run.whole_first + i);
                changed +=
                    std::exchange(piece.values.as<float>()[run.done + i], value) != value ? 1 : 0;
              }
            });
      }
    }
    return changed;
  }

 private:
  std::array<std::vector<ParameterShard>*, 3> lists() {
    return {&pieces_.masters, &pieces_.optimizer["first_moments"],
            &pieces_.optimizer["second_moments"]};
  }

  std::vector<FlatParameter> groups_;
  StateShards pieces_;
};

Progress progress_at(const FakeJob& job, int64_t step) {
  std::vector<int64_t> spikes = job.spikes;
  std::erase_if(spikes, [&](int64_t spike) { return spike > step; });
  return {{step, step - 1, 0.1 * static_cast<double>(step), 2 * step, 3 * step},
          fmt::format(R"({{"row":{}}})", step),
          fmt::format("[{}]", step),
          spikes};
}

void run_rank(const FakeJob& job, World& world, int64_t last_step, FakeJob::Result& result) {
  const auto device = std::make_shared<LaggingDevice>();
  device->lacks_host_memory = job.rank_without_host_memory == world.rank();
  Allocator allocator(device);
  FakeState state(job, world, allocator);
  RunFolder folder(job.config.run.dir, world);
  Checkpoints checkpoints(folder, job.config, job.facts, world, *device,
                          [&](std::string_view line) { (result.notes += line) += '\n'; });
  result.start = checkpoints.load(state.pieces());
  int64_t step = result.start ? result.start->counters.step : 0;
  if (result.start) {
    EXPECT_EQ(state.set_to(step), 0) << "values were loaded wrong";
    EXPECT_EQ(result.start->data_position, progress_at(job, step).data_position);
    EXPECT_EQ(result.start->monitor, progress_at(job, step).monitor);
  }
  if (job.config.model.lora || job.config.train.objective == ObjectiveKind::dpo) {
    result.start_hash = weights_hash(job.config.model.shape, checkpoints.starting_model());
  }
  const auto lr_at = [&](int64_t at) {
    return 1 - static_cast<double>(at) / static_cast<double>(2 * last_step);
  };
  const auto has_room = [&](int64_t) { return job.has_room_for_copy; };
  result.finished_before = !checkpoints.begin({last_step, lr_at, has_room}, state.pieces());
  if (result.finished_before) return;
  while (step < job.stop_at.value_or(last_step)) {
    ++step;
    if (job.before_step && world.is_root()) job.before_step(step);
    world.barrier();
    state.set_to(step);
    folder.record({.step = step});
    checkpoints.after_step(
        step, [&] { return progress_at(job, step); }, job.is_always_due_by_time);
  }
  checkpoints.save_last(progress_at(job, step));
  result.weights_hash = weights_hash(state.pieces().masters, *device, world);
  if (step == last_step) folder.write_summary({.steps = step});
}

}  // namespace

std::vector<std::string> on_threads(int ranks, const std::function<void(World&)>& rank) {
  Meeting meeting(ranks);
  std::vector<std::string> errors(ranks);
  std::vector<std::thread> threads;
  threads.reserve(ranks);
  for (int index = 0; index < ranks; ++index) {
    threads.emplace_back([&, index] {
      ThreadWorld world(meeting, index);
      try {
        rank(world);
      } catch (const Error& error) {
        errors[index] = error.what();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  return errors;
}

float fake_value(int64_t step, int state, const Parameter& parameter, int64_t index) {
  const uint64_t key = std::hash<std::string>()(parameter.name) + 3 * step + state;
  return static_cast<float>(random_bits(key, index) % 100'003);
}

FakeJob::FakeJob(const std::filesystem::path& dir) {
  config.run.dir = dir;
  config.model.shape = {.vocab_size = 11,
                        .hidden_size = 6,
                        .intermediate_size = 5,
                        .num_hidden_layers = 1,
                        .num_attention_heads = 3,
                        .num_key_value_heads = 1,
                        .head_dim = 2,
                        .max_position_embeddings = 16};
  config.data.train = {{"corpus.jsonl"}};
  config.checkpoint.every = 2;
  config.yaml = "# the resolved config\n";
  config.values = {{"run.seed", "0"},           {"run.threads", "1"},
                   {"model.dropout", "0"},      {"data.train", R"(["corpus.jsonl"])"},
                   {"data.seq_len", "16"},      {"train.global_batch", "8"},
                   {"train.micro_batch", "1"},  {"optim.lr", "0.001"},
                   {"parallel.zero_stage", "2"}};
  facts = {.tokens = {.bos_id = 1, .eos_ids = {2, 3}}, .data_fingerprints = {"abc"}};
}

FakeJob::Result FakeJob::run(int ranks, int64_t last_step) const {
  std::vector<Result> results(ranks);
  const auto errors = on_threads(
      ranks, [&](World& world) { run_rank(*this, world, last_step, results[world.rank()]); });
  EXPECT_THAT(errors, ::testing::Each(errors.front()));
  results.front().error = errors.front();
  return results.front();
}

FakeJob::Result FakeJob::replay(int ranks, int64_t step) const {
  Result result;
  result.error =
      on_threads(ranks, [&](World& world) {
        const auto device = std::make_shared<LaggingDevice>();
        Allocator allocator(device);
        FakeState state(*this, world, allocator);
        const RunStart start = load_for_replay(config, facts.precision, step, state.pieces(), world,
                                               *device, [](std::string_view) {});
        const std::string hash = weights_hash(state.pieces().masters, *device, world);
        if (start.progress) {
          EXPECT_EQ(state.set_to(start.progress->counters.step), 0) << "values were loaded wrong";
        }
        if (!world.is_root()) return;
        result.weights_hash = hash;
        if (start.progress) result.start = Start{*start.progress, !start.resumed};
      }).front();
  return result;
}

}  // namespace lockstep::testing
