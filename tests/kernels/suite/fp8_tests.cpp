#include "selfcheck/cases/fp8_cases.h"
#include "tests/kernels/suite/suite.h"

namespace lockstep {
namespace {

class Fp8Kernel : public testing::Test {
 protected:
  void SetUp() override {
    if (!backend_ || !runs_fp8(*backend_)) GTEST_SKIP() << "needs a device of sm_89 or later";
  }

  std::unique_ptr<Backend> backend_ = make_tested_backend();
};

TEST_F(Fp8Kernel, MatchesTheReferenceWithTheSameBitsAtAnyAddress) {
  for (const KernelFamily& family : fp8_families()) {
    for (const KernelCase& kernel_case : family.cases) {
      EXPECT_EQ(expect_passes(kernel_case, *backend_, {DType::bf16, 0}).digest,
                expect_passes(kernel_case, *backend_, {DType::bf16, 1}).digest)
          << kernel_case.name;
    }
  }
}

TEST_F(Fp8Kernel, ACastDoesNotSaturateAnInfinityAway) {
  expect_poison_shows(fp8_families().front().cases.front(), *backend_, DType::bf16);
}

}  // namespace
}  // namespace lockstep
