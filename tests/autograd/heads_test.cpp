#include "autograd/heads.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "core/random.h"
#include "kernels/cpu/cpu_backend.h"
#include "selfcheck/reference_losses.h"
#include "selfcheck/tensors.h"

namespace lockstep {
namespace {

using reference::Ints;
using reference::Matrix;

class HeadOps : public ::testing::Test {
 protected:
  static constexpr int64_t kIds = 37;
  static constexpr float kScale = 0.125;
  static constexpr float kBeta = 0.05F;

  // A head op, given the student's and the teacher's slices of their heads.
  using Op =
      std::function<Var(Tape&, const Var&, const Weight&, const Weight&, const VocabularySplit&)>;

  struct Gradients {
    Matrix dx;
    Matrix dhead;
  };

  // More than one chunk, of which the last is short.
  HeadOps() { resize(700); }

  void resize(int64_t tokens, float deviation = 1) {
    tokens_ = tokens;
    x_ = random_tensor(*backend_, DType::fp32, tokens, 8, 1, deviation);
    teacher_x_ = random_tensor(*backend_, DType::fp32, tokens, 12, 2, deviation);
    targets_.resize(tokens);
    for (int64_t t = 0; t < tokens; ++t) {
      targets_[t] =
          t % 7 == 3 || t >= tokens - 10 ? kNoTarget : static_cast<int32_t>(mix64(t) % kIds);
    }
    loss_ = {held(make_ints(*backend_, targets_)), column(tokens), kScale};
  }

  View held(Tensor tensor) { return held_.emplace_back(std::move(tensor)); }
  View column(int64_t rows) { return held(random_tensor(*backend_, DType::fp32, rows, 1, 9)); }
  Matrix read(const View& view) {
    const std::vector<float> values = read_floats(*backend_, view);
    return {view.rows, view.cols, {values.begin(), values.end()}};
  }
  Matrix logits(const View& x, const View& head) {
    return product(read(x), transposed(read(head)));
  }

  static void expect_near(const Matrix& found, const Matrix& expected, double share = 2e-5) {
    ASSERT_EQ(found.values.size(), expected.values.size());
    double largest = 0;
    for (const double value : expected.values) largest = std::max(largest, std::fabs(value));
    for (size_t i = 0; i < found.values.size(); ++i) {
      ASSERT_NEAR(found.values[i], expected.values[i], share * largest) << "element " << i;
    }
  }

  void expect_gradients(const Gradients& found, const Matrix& dlogits, double share = 2e-5) {
    expect_near(found.dx, product(dlogits, read(head_)), share);
    expect_near(found.dhead, product(transposed(dlogits), read(x_)), share);
  }

  // One rank's run on the ids from split.first_id to `end`.
  Gradients run_slice(const Op& op, const VocabularySplit& split, int64_t end) {
    const int64_t first = split.first_id;
    const TapeContext context{*backend_, tokens_};
    WeightBuffer student;
    WeightBuffer teacher;
    student.attach_values(head_);
    teacher.attach_values(teacher_head_);
    const Tensor dhead = backend_->allocator().zeros(DType::fp32, kIds, head_.cols);
    if (frozen_) {
      student.freeze();
    } else {
      student.attach_gradients(dhead, Write::overwrite);
    }
    const auto slice = [&](WeightBuffer& buffer, int64_t cols) {
      return Weight(buffer, first * cols, end - first, cols);
    };
    Tape tape(context, keep_);
    tape.forward(
        [&](Tape& t, const Var& x) {
          return op(t, x, slice(student, head_.cols), slice(teacher, teacher_head_.cols), split);
        },
        x_);
    if (keep_ == Keep::nothing) return {};
    const Matrix dx = read(tape.backward({}));
    return {dx, read(dhead)};
  }

  // The ranks' gradients, summed. What a rank sends does not depend on what it gets, so a first
  // round collects what the second delivers.
  Gradients run(const Op& op, const Ints& bounds = {0, kIds}) {
    const auto ranks = static_cast<int>(bounds.size() - 1);
    std::vector<std::vector<std::vector<float>>> sent(ranks);
    Gradients total;
    for (const bool delivers : {false, true}) {
      for (int rank = 0; rank < ranks; ++rank) {
        size_t call = 0;
        const auto all_gather = [&](const Tensor& by_rank) {
          if (!delivers) sent[rank].push_back(read_floats(*backend_, by_rank.row_range(rank, 1)));
          for (int other = 0; delivers && other < ranks; ++other) {
            std::ranges::copy(sent[other].at(call), by_rank.row_range(other, 1).as<float>());
          }
          ++call;
        };
        const Gradients own =
            run_slice(op, {bounds[rank], kIds, rank, ranks, all_gather}, bounds[rank + 1]);
        if (delivers) total = {sum(own.dx, total.dx), sum(own.dhead, total.dhead)};
      }
    }
    return total;
  }

  Op cross_entropy() {
    return [this](Tape& t, const Var& x, const Weight& head, const Weight&,
                  const VocabularySplit& split) { return head_loss(t, x, head, loss_, split); };
  }
  Op distillation(DistillRequest request) {
    return [=, this](Tape& t, const Var& x, const Weight& head, const Weight& teacher,
                     const VocabularySplit& split) mutable {
      request.loss = loss_;
      request.teacher_hidden = teacher_x_;
      request.teacher_head = teacher;
      return distill_loss(t, x, head, request, split);
    };
  }
  static Op preference(const PreferenceRequest& request) {
    return
        [=](Tape& t, const Var& x, const Weight& head, const Weight&,
            const VocabularySplit& split) { return preference_loss(t, x, head, request, split); };
  }
  PreferenceRequest pairs_at(const Ints& offsets, const View& reference_losses) {
    const int64_t pairs = (std::ssize(offsets) - 1) / 2;
    return {loss_,
            reference_losses,
            held(make_ints(*backend_, offsets)),
            kBeta,
            {column(pairs), column(pairs), column(pairs)}};
  }

  reference::Loss expected_cross_entropy() {
    const Matrix all = logits(x_, head_);
    return reference::cross_entropy(all, targets_, 0, reference::logit_statistics(all, targets_, 0),
                                    kScale);
  }

  // Whole, uneven, and with a rank that has no ids.
  const std::vector<Ints> splits_ = {{0, kIds}, {0, 19, kIds}, {0, 1, 1, 30, kIds}};
  std::unique_ptr<Backend> backend_ = make_cpu_backend(1);
  Tensor head_ = random_tensor(*backend_, DType::fp32, kIds, 8, 3);
  Tensor teacher_head_ = random_tensor(*backend_, DType::fp32, kIds, 12, 4);
  std::vector<Tensor> held_;
  int64_t tokens_ = 0;
  Tensor x_;
  Tensor teacher_x_;
  Ints targets_;
  LossRequest loss_;
  Keep keep_ = Keep::everything;
  bool frozen_ = false;
};

TEST_F(HeadOps, CrossEntropyIsTheSameOnAnySplit) {
  const reference::Loss expected = expected_cross_entropy();
  for (const Ints& split : splits_) {
    expect_gradients(run(cross_entropy(), split), expected.dlogits);
    expect_near(read(loss_.losses), expected.losses);
  }
}

TEST_F(HeadOps, AFrozenHeadStillPassesTheGradientOn) {
  const Gradients trained = run(cross_entropy());
  frozen_ = true;
  EXPECT_EQ(run(cross_entropy()).dx.values, trained.dx.values);
}

TEST_F(HeadOps, DistillationMatchesTheReferenceOnAnySplit) {
  for (const bool reverse : {false, true}) {
    const DistillRequest request{.divergence = {2, reverse},
                                 .divergence_weight = 3,
                                 .cross_entropy_weight = 0.25,
                                 .divergences = column(tokens_)};
    const reference::Distilled expected =
        reference::distillation(logits(x_, head_), logits(teacher_x_, teacher_head_), targets_,
                                request.divergence, 0.25 * kScale, 3 * kScale);
    Matrix losses{tokens_, 1};
    for (int64_t t = 0; t < tokens_; ++t) {
      losses(t, 0) = 3 * expected.divergences(t, 0) + 0.25 * expected.cross_entropies(t, 0);
    }
    for (const Ints& split : splits_) {
      expect_gradients(run(distillation(request), split), expected.dlogits);
      expect_near(read(request.divergences), expected.divergences);
      expect_near(read(loss_.losses), losses);
    }
  }
}

TEST_F(HeadOps, DistillationSurvivesLogitsOfTenThousand) {
  resize(40, 3000);
  const reference::Distilled expected = reference::distillation(
      logits(x_, head_), logits(teacher_x_, teacher_head_), targets_, {}, 0, kScale);
  expect_gradients(run(distillation({}), splits_[1]), expected.dlogits);
  expect_near(read(loss_.losses), expected.divergences);
}

TEST_F(HeadOps, AStudentEqualToItsTeacherHasNoLossAndNoGradient) {
  teacher_x_ = x_;
  teacher_head_ = head_;
  for (const bool reverse : {false, true}) {
    const Gradients gradients = run(distillation({.divergence = {1.7F, reverse}}), splits_[1]);
    EXPECT_THAT(read(loss_.losses).values, ::testing::Each(0));
    EXPECT_THAT(gradients.dhead.values, ::testing::Each(0));
  }
}

TEST_F(HeadOps, LogitsTakeNoMoreMemoryForMoreTokens) {
  constexpr int64_t kTokens = 20'000;
  resize(kTokens);
  keep_ = Keep::nothing;
  run_slice(distillation({}), {}, kIds);
  EXPECT_LT(backend_->activations().peak_bytes(Place::device), kTokens * kIds * 4 / 4);
}

TEST_F(HeadOps, PreferencesMatchTheReferenceInOneChunkOrSeveral) {
  // The last document is padding, and in the second batch a pair lies across two chunks.
  for (const Ints& offsets : {Ints{0, 9, 30, 40}, Ints{0, 1, 3, 450, 600, 650, 690, 700}}) {
    resize(offsets.back());
    reference::Loss tokens = expected_cross_entropy();
    std::vector<float> others = random_floats(5, tokens_);
    for (int64_t t = 0; t < tokens_; ++t) others[t] += static_cast<float>(tokens.losses(t, 0));
    const PreferenceRequest request =
        pairs_at(offsets, held(make_tensor(*backend_, DType::fp32, tokens_, 1, others)));
    const reference::Preferred expected = reference::preferences(
        tokens.losses, read(request.reference_losses), offsets, request.results.losses.rows, kBeta);
    for (int64_t i = 0; i < expected.token_scales.rows * kIds; ++i) {
      tokens.dlogits.values[i] *= expected.token_scales(i / kIds, 0);
    }
    for (const Ints& split : splits_) {
      expect_gradients(run(preference(request), split), tokens.dlogits);
      expect_near(read(request.results.losses), expected.losses);
      expect_near(read(request.results.margins), expected.margins);
      expect_near(read(request.results.wins), expected.wins, 0);
    }
  }
}

TEST_F(HeadOps, PreferencesStartAtTheLogarithmOfTwo) {
  keep_ = Keep::nothing;
  run(cross_entropy());
  const View reference_losses = std::exchange(loss_.losses, column(tokens_));
  keep_ = Keep::everything;
  const PreferenceRequest request = pairs_at({0, 100, 300, 600, 690, 700}, reference_losses);
  run(preference(request));
  EXPECT_THAT(read_floats(*backend_, request.results.losses),
              ::testing::Each(::testing::FloatEq(std::numbers::ln2_v<float>)));
  EXPECT_THAT(read(request.results.margins).values, ::testing::Each(0));
}

TEST_F(HeadOps, AMicroBatchOfNoPairsGivesGradientsOfZero) {
  resize(10);
  const Gradients gradients = run(preference(pairs_at({0, 10}, column(tokens_))));
  EXPECT_THAT(gradients.dx.values, ::testing::Each(0));
  EXPECT_THAT(gradients.dhead.values, ::testing::Each(0));
}

}  // namespace
}  // namespace lockstep
