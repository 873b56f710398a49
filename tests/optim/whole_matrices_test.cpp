// Ranks are threads here, so that meshes with every axis at once cost no time.
#include "optim/whole_matrices.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <numeric>
#include <thread>

#include "core/error.h"
#include "core/integers.h"
#include "kernels/cpu/cpu_backend.h"
#include "optim/matrix_schedule.h"

namespace lockstep {
namespace {

struct Job {
  std::mutex mutex;
  std::condition_variable posted;
  std::map<std::pair<int, int>, std::deque<std::vector<float>>> messages;  // by sender, receiver
  std::map<float, int> applied;  // by a matrix's first value
};

class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(Job& job, const RankGroup& group, Device& device)
      : job_(job), group_(group), device_(device) {}

  int rank() const override { return group_.own; }
  int size() const override { return static_cast<int>(group_.members.size()); }
  TransferPtr exchange(const std::vector<P2POp>& sends, const std::vector<P2POp>& receives,
                       const EventPtr& ready) override {
    std::unique_lock lock(job_.mutex);
    for (const auto& [peer, values] : sends) {
      const float* data = values.as<float>();
      job_.messages[{rank(), peer}].emplace_back(data, data + values.size());
    }
    job_.posted.notify_all();
    for (const auto& [peer, values] : receives) {
      auto& queue = job_.messages[{peer, rank()}];
      job_.posted.wait(lock, [&] { return !queue.empty(); });
      require(std::ssize(queue.front()) == values.size(), "a message has another size");
      std::ranges::copy(queue.front(), values.as<float>());
      queue.pop_front();
    }
    return transfer_until(device_, ready, {});
  }
  TransferPtr all_gather(const Tensor&, const EventPtr&) override { fail("not used"); }
  TransferPtr reduce_scatter(const Tensor&, const EventPtr&) override { fail("not used"); }
  TransferPtr all_reduce(const Tensor&, const EventPtr&) override { fail("not used"); }
  bool prefers_reduce_scatter() const override { return false; }
  void progress() override {}
  void block_host(const EventPtr&) override {}

 private:
  Job& job_;
  RankGroup group_;
  Device& device_;
};

constexpr int kLayers = 2;
constexpr int kExperts = 3;
constexpr int kMatricesOfALayer = 4 + kExperts;
constexpr float kMatrixStep = 10000;

// A matrix's name is its number. Its element i starts as number * kMatrixStep + i.
std::vector<FlatParameter> declare(TensorPart part, ExpertPart expert_part) {
  std::vector<FlatParameter> flats;
  for (int layer = 0; layer < kLayers; ++layer) {
    const auto add = [&](int number, int64_t rows, int64_t cols, TensorSlice slice) {
      FlatParameter& flat = flats.back();
      flat.parameters.push_back(
          {.shape = {rows, cols},
           .offset = flat.expert ? round_up(flat.size(), kNormBlock) : flat.size(),
           .slice = slice,
           .matrix = number < 0 ? "" : std::to_string(layer * kMatricesOfALayer + number)});
    };
    flats.emplace_back();
    add(0, 21, 19, split_slice(0, 21, 3, part));
    add(0, 3, 19, split_slice(0, 3, 3, part));  // on every tensor rank, as a lone key head is
    add(1, 19, 23, split_slice(1, 23, 1, part));
    add(2, 5, 19, {});
    add(-1, 1, 19, {});
    add(3, 37, 19, split_slice(0, 37, 1, part));
    flats.push_back({.expert = true});
    for (int expert = expert_part.rank; expert < kExperts; expert += expert_part.size) {
      add(4 + expert, 19, 11, split_slice(1, 11, 1, part));
    }
  }
  return flats;
}

// Calls `use` with each element's place in the shard, and its starting value.
void for_each_element(const ShardedState& state, const MatrixShard& shard,
                      const std::function<void(int64_t, float)>& use) {
  std::map<std::string, int64_t> earlier_elements;
  for (const Parameter& parameter : state.flats()[shard.index].layout.parameters) {
    const int64_t before = earlier_elements[parameter.matrix];
    earlier_elements[parameter.matrix] += parameter.whole_size();
    const int64_t first = shard.first - parameter.offset;
    if (first < 0 || first >= parameter.size()) continue;
    const float base = std::stof(parameter.matrix) * kMatrixStep;
    for_each_run(parameter, first, shard.count, [&](const ElementRun& run) {
      for (int64_t i = 0; i < run.count; ++i) {
        use(run.done + i, base + static_cast<float>(before + run.whole_first + i));
      }
    });
  }
}

void run_rank(Job& job, const MeshLayout& layout, int stage, int rank) {
  const auto backend = make_cpu_backend(1);
  Mesh mesh(layout, rank, backend->device(), [&](const RankGroup& group) {
    return std::make_unique<ThreadCommunicator>(job, group, backend->device());
  });
  const auto flats_on = [&](TensorPart part) { return declare(part, mesh.expert_part()); };
  const ShardedState state(flats_on(mesh.tensor_part()), DType::fp32, {.zero_stage = stage},
                           *backend, mesh);
  const auto is_matrix = [](const Parameter& parameter) { return !parameter.matrix.empty(); };
  int64_t wrong = 0;
  int64_t unread = 0;
  for (size_t index = 0; index < state.flats().size(); ++index) {
    for (const ParameterRun& run : updated_runs(state, index, is_matrix)) unread += run.count;
  }
  const auto write = [&](const MatrixShard& shard, const View& input) {
    for_each_element(state, shard, [&](int64_t i, float value) { input.as<float>()[i] = value; });
  };
  const auto negate = [&](const View& matrix) {
    auto* values = matrix.as<float>();
    const float first = values[0];
    for (int64_t i = 0; i < matrix.size(); ++i) {
      wrong += values[i] == first + static_cast<float>(i) ? 0 : 1;
      values[i] = -values[i];
    }
    const std::scoped_lock lock(job.mutex);
    ++job.applied[first];
  };
  const auto read = [&](const MatrixShard& shard, const View& result) {
    for_each_element(state, shard, [&](int64_t i, float value) {
      wrong += result.as<float>()[i] == -value ? 0 : 1;
      --unread;
    });
  };
  WholeMatrices(state, is_matrix, flats_on, DType::fp32).transform({write, negate, read});
  EXPECT_EQ(wrong, 0) << "on rank " << rank;
  EXPECT_EQ(unread, 0) << "on rank " << rank;
}

TEST(WholeMatrices, EachIsJoinedOnOneRankAndItsResultReachesEveryCopy) {
  std::map<float, int> once;
  for (int number = 0; number < kLayers * kMatricesOfALayer; ++number) {
    once[static_cast<float>(number) * kMatrixStep] = 1;
  }
  for (const MeshLayout& layout : {MeshLayout{},
                                   {.shard = 3},
                                   {.tensor = 3},
                                   {.tensor = 2, .shard = 3, .replica = 2},
                                   {.tensor = 2, .shard = 4, .expert = 2},
                                   {.shard = 2, .replica = 3, .expert = 3},
                                   {.tensor = 2, .shard = 2, .nodes = {0, 1, 0, 1}}}) {
    for (const int stage : {0, 1}) {
      SCOPED_TRACE(fmt::format("tensor {}, shard {}, replica {}, expert {}, stage {}",
                               layout.tensor, layout.shard, layout.replica, layout.expert, stage));
      Job job;
      std::vector<std::jthread> ranks(layout.ranks());
      for (int rank = 0; rank < layout.ranks(); ++rank) {
        ranks[rank] = std::jthread([&, rank] { run_rank(job, layout, stage, rank); });
      }
      ranks.clear();
      EXPECT_EQ(job.applied, once);
      for (const auto& [pair, unread] : job.messages) EXPECT_TRUE(unread.empty());
    }
  }
}

TEST(MatrixSchedule, SpreadsTheWorkOfOneHomeEvenly) {
  std::vector<MatrixJob> jobs;
  for (int layer = 0; layer < 10; ++layer) {
    for (const int64_t cost : {4, 1, 1, 4, 14, 14, 14}) jobs.push_back({cost, 0});
  }
  std::vector<int64_t> totals(8);
  const auto rounds = schedule_matrices(jobs, 8);
  for (const auto& round : rounds) {
    for (const auto& [job, rank] : round) totals[rank] += jobs[job].cost;
  }
  EXPECT_EQ(rounds.size(), 9);
  EXPECT_EQ(std::accumulate(totals.begin(), totals.end(), int64_t{0}), 520);
  EXPECT_LE(std::ranges::max(totals) - std::ranges::min(totals), 14);
}

TEST(MatrixSchedule, LeavesMatricesAtHomeWhereThatIsEven) {
  std::vector<MatrixJob> jobs(12);
  for (int job = 0; job < 12; ++job) jobs[job] = {5, job / 4};
  for (const auto& round : schedule_matrices(jobs, 3)) {
    ASSERT_EQ(round.size(), 3);
    for (const auto& [job, rank] : round) EXPECT_EQ(rank, jobs[job].home);
  }
}

}  // namespace
}  // namespace lockstep
