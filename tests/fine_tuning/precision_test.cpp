#include "train/setup/precision.h"

#include <gtest/gtest.h>

namespace lockstep::testing {
namespace {

TEST(AutomaticPrecision, IsFp32OnlyForANewFineTuneOnACpu) {
  Config config;
  EXPECT_EQ(precision_of(config, DType::bf16, false), DType::bf16);
  config.model.init_from = "base";
  EXPECT_EQ(precision_of(config, DType::bf16, false), DType::fp32);
  EXPECT_EQ(precision_of(config, DType::bf16, true), DType::bf16);
  config.run.defaults_version = 1;
  EXPECT_EQ(precision_of(config, DType::bf16, false), DType::bf16);
  config.run.defaults_version = kDefaultsVersion;
  config.train.precision = DType::fp16;
  EXPECT_EQ(precision_of(config, DType::bf16, false), DType::fp16);
}

}  // namespace
}  // namespace lockstep::testing
