// What only several ranks can show from the inside. Every rank runs every test.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <thread>

#include "checkpoint/weights_hash.h"
#include "core/clock.h"
#include "model/parameters.h"
#include "parallel/comm/mpi_communicator.h"
#include "tests/train/tiny_training.h"

namespace lockstep::testing {
namespace {

World& world() {
  static const std::unique_ptr<World> joined = join_world();
  return *joined;
}

// Counts the elements that this rank sends, and the transfers that are under way.
class CountingCommunicator final : public Communicator {
 public:
  explicit CountingCommunicator(std::unique_ptr<Communicator> inner) : inner_(std::move(inner)) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  TransferPtr all_gather(const Tensor& rows, const EventPtr& ready) override {
    sent += rows.cols * (size() - 1);
    return counted(inner_->all_gather(rows, ready), gathers_);
  }
  TransferPtr reduce_scatter(const Tensor&, const EventPtr&) override { return nullptr; }
  bool prefers_reduce_scatter() const override { return false; }
  TransferPtr all_reduce(const Tensor& values, const EventPtr& ready) override {
    return inner_->all_reduce(values, ready);
  }
  TransferPtr exchange(const std::vector<P2POp>& sends, const std::vector<P2POp>& receives,
                       const EventPtr& ready) override {
    for (const P2POp& op : sends) sent += op.values.size();
    return counted(inner_->exchange(sends, receives, ready), reductions_);
  }
  void progress() override {
    ++ops;
    ops_beside_a_gather += gathers_.use_count() > 1 ? 1 : 0;
    ops_beside_a_reduction += reductions_.use_count() > 1 ? 1 : 0;
    inner_->progress();
  }
  void block_host(const EventPtr& event) override { inner_->block_host(event); }

  int64_t sent = 0;
  int64_t ops = 0;
  int64_t ops_beside_a_gather = 0;
  int64_t ops_beside_a_reduction = 0;

 private:
  struct Counted final : Transfer {
    void finish() override { inner->finish(); }
    TransferPtr inner;
    std::shared_ptr<int> token;
  };
  static TransferPtr counted(TransferPtr inner, std::shared_ptr<int> token) {
    auto transfer = std::make_unique<Counted>();
    transfer->inner = std::move(inner);
    transfer->token = std::move(token);
    return transfer;
  }

  std::unique_ptr<Communicator> inner_;
  std::shared_ptr<int> gathers_ = std::make_shared<int>();
  std::shared_ptr<int> reductions_ = std::make_shared<int>();
};

class Stage : public ::testing::TestWithParam<int> {
 protected:
  Stage() {
    config_.parallel.zero_stage = GetParam();
    placement_.mesh = std::make_unique<Mesh>(
        MeshLayout{.shard = 3}, world().rank(), placement_.backend->device(),
        [&](const RankGroup& group) {
          auto counting =
              std::make_unique<CountingCommunicator>(make_mpi_communicator(world(), group));
          counts_ = counting.get();
          return counting;
        });
  }

  Config config_ = tiny_config();
  Placement placement_ = quiet_placement(config_, world());
  CountingCommunicator* counts_;
};

TEST_P(Stage, SendsWhatItsFormulaSaysBesideTheCompute) {
  Trainer trainer(config_, placement_);
  initialise(trainer);
  counts_->sent = 0;
  constexpr int64_t kRounds = 2;
  trainer.step(random_batch(kRounds * 3, 50, world()), 1e-3);
  trainer.synchronize();

  const int64_t passes[] = {2, 2, kRounds + 1, 3 * kRounds};
  const double bound =
      static_cast<double>(passes[GetParam()] * parameter_count(config_.model.shape)) * 2 / 3;
  EXPECT_LE(static_cast<double>(counts_->sent), 1.01 * bound);  // the margin is for padding
  EXPECT_GE(static_cast<double>(counts_->sent), 0.85 * bound);
  EXPECT_GT(counts_->ops_beside_a_reduction, counts_->ops / 8);
  if (GetParam() == 3) {
    EXPECT_GT(counts_->ops_beside_a_gather, counts_->ops / 2);
  }
}

TEST_P(Stage, TakesNoMemoryAfterTheFirstStep) {
  for (const Offload offload : {Offload::none, Offload::all}) {
    config_.parallel.offload = offload;
    const Placement fresh = quiet_placement(config_, world());
    Trainer trainer(config_, fresh);
    initialise(trainer);
    trainer.step(random_batch(5, 9, world()), 1e-3);
    const int64_t peak = trainer.memory().peak;
    trainer.step(random_batch(5, 50, world()), 1e-3);
    trainer.evaluate(random_batch(4, 33, world()));
    trainer.step(random_batch(2, 17, world()), 1e-3);
    trainer.synchronize();
    EXPECT_EQ(trainer.memory().peak, peak);
  }
}

TEST_P(Stage, AnOverflowOnOneRankSkipsTheStepOnAll) {
  config_.train.precision = placement_.precision = DType::fp16;
  Trainer trainer(config_, placement_);
  trainer.initialise_weights();
  const StateShards all = trainer.shards(ShardExtent::updated);
  // Token 0's embedding is past fp16's range, and only rank 1 will look it up.
  if (all.masters[0].first == 0) all.masters[0].values.as<float>()[0] = 1e6F;
  trainer.start(Counters{.loss_scale = 1024});
  StepBatch batch = random_batch(3, 20, world());
  std::ranges::fill(batch.micro_batches[0].input_ids, world().rank() == 1 ? 0 : 1);

  const auto hashes = [&] {
    const StateShards mine = trainer.shards(ShardExtent::unique);
    Device& device = placement_.backend->device();
    const std::string masters = weights_hash(mine.masters, device, world());
    return masters + weights_hash(mine.optimizer.at("second_moments"), device, world());
  };
  const std::string before = hashes();
  EXPECT_EQ(trainer.step(batch, 1e-3).skip, Skip::not_finite);
  EXPECT_EQ(trainer.counters(), (Counters{.step = 1, .loss_scale = 512}));
  EXPECT_EQ(hashes(), before);

  std::ranges::fill(batch.micro_batches[0].input_ids, 1);
  EXPECT_EQ(trainer.step(batch, 1e-3).skip, Skip::none);
  EXPECT_NE(hashes(), before);
  trainer.synchronize();
}

INSTANTIATE_TEST_SUITE_P(Zero, Stage, ::testing::Range(0, 4));

TEST(Mpi, LongRowsGoAsSeveralMessages) {
  const Placement placement = quiet_placement(tiny_config(), world());
  const auto communicator = make_mpi_communicator(world(), {{0, 1, 2}, world().rank()}, 100);
  const Tensor rows = placement.backend->allocator().zeros(DType::int32, 3, 77);
  auto* mine = rows.row_range(world().rank(), 1).as<int32_t>();
  std::iota(mine, mine + 77, world().rank() * 77);
  communicator->all_gather(rows, nullptr)->finish();
  for (int32_t i = 0; i < rows.size(); ++i) EXPECT_EQ(rows.as<int32_t>()[i], i);
}

TEST(Mpi, ARankAtWorkMayOutlastTheTimeout) {
  world().barrier();
  world().set_timeout(0.1);
  const Clock::time_point began = Clock::now();
  while (world().rank() == 2 && seconds_since(began) < 3) {
    world().heartbeat();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_NO_THROW(world().barrier());
  world().set_timeout(600);
}

}  // namespace
}  // namespace lockstep::testing

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  lockstep::World& world = lockstep::testing::world();
  if (world.size() != 3) world.abort(1, "run this on three ranks");
  const int status = RUN_ALL_TESTS();
  world.finish();
  return status;
}
