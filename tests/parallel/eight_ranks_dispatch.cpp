// The exchange of rows between expert ranks, without a model.
#include <gmock/gmock.h>

#include "parallel/expert/expert_parallel.h"
#include "tests/parallel/eight_ranks.h"

namespace lockstep::testing {
namespace {

// Expert e multiplies its rows by e + 1, as does its gradient.
Tensor times_expert(Tape& tape, const View& rows, const ExpertRows& groups, int64_t first) {
  Tensor out = tape.context()
                   .backend.activations()
                   .empty(DType::fp32, groups.capacity, 1)
                   .row_range(0, rows.rows);
  const int32_t* offsets = groups.offsets.as<int32_t>();
  for (int64_t held = 0; held + 1 < groups.offsets.size(); ++held) {
    for (int32_t row = offsets[held]; row < offsets[held + 1]; ++row) {
      out.as<float>()[row] = rows.as<float>()[row] * static_cast<float>(first + held + 1);
    }
  }
  return out;
}

// Sends row r to expert_of(r), there and back again, and returns the activations' peak.
int64_t check_dispatch(bool reproducible, bool is_idle,
                       const std::function<int64_t(int64_t)>& expert_of) {
  constexpr int64_t kExperts = 19;
  constexpr int64_t kRows = 1900;
  const Placement placement = on_nodes(config_of());
  Backend& backend = *placement.backend;
  const int64_t first = experts_of(kExperts, {world().rank(), 8}).first;
  const RoutedExperts experts{
      kExperts, 1, 1, DType::fp32, [first](Tape& tape, const Var& x, const ExpertRows& groups) {
        return tape.record(times_expert(tape, x.value, groups, first),
                           [=, slot = x.gradient](Tape& t, const Tensor& dy) {
                             t.add_gradient(slot, times_expert(t, dy, groups, first));
                           });
      }};
  const auto numbered = [&](float sign) {
    if (is_idle) return Tensor();
    Tensor rows = backend.activations().empty(DType::fp32, kRows, 1);
    for (int row = 0; row < kRows; ++row)
      rows.as<float>()[row] = sign * static_cast<float>(row * 8 + world().rank());
    return rows;
  };
  const auto wrong_rows = [&](const Tensor& rows, float sign) {
    int wrong = 0;
    for (int row = 0; !is_idle && row < kRows; ++row) {
      wrong += rows.as<float>()[row] !=
               sign * static_cast<float>((row * 8 + world().rank()) * (expert_of(row) + 1));
    }
    return wrong;
  };
  const Tensor offsets = backend.allocator().zeros(DType::int32, 1, kExperts + 1);
  for (int row = 0; !is_idle && row < kRows; ++row) {
    std::fill(offsets.as<int32_t>() + expert_of(row) + 1, offsets.as<int32_t>() + kExperts + 1,
              row + 1);
  }
  const auto group = make_expert_group(placement.mesh->all(), reproducible);
  const TapeContext context{backend, kRows};
  Tape tape(context, Keep::everything);
  const Function layer = [&](Tape& t, Var rows) {
    rows.remake = [&](Tape&) { return numbered(1); };
    rows.never_kept = true;
    return group->run(t, experts, rows, offsets, {});
  };
  EXPECT_EQ(wrong_rows(tape.forward(layer, numbered(1)), 1), 0);
  EXPECT_EQ(wrong_rows(tape.backward(numbered(-1)), -1), 0);
  return backend.activations().peak_bytes(Place::device);
}

TEST(Experts, GetTheirRowsUnderAnyImbalanceInTheMemoryOfBalance) {
  for (const bool reproducible : {false, true}) {
    const int64_t balanced =
        check_dispatch(reproducible, false, [](int64_t row) { return row / 100; });
    EXPECT_LE(check_dispatch(reproducible, false, [](int64_t) { return 4; }), balanced);
    EXPECT_LE(check_dispatch(reproducible, world().rank() % 3 == 0,
                             [](int64_t row) { return row / 500; }),
              balanced);
    check_dispatch(reproducible, true, nullptr);
  }
}

}  // namespace
}  // namespace lockstep::testing
