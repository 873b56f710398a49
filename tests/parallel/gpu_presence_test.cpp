#include <gtest/gtest.h>

#include <cstdlib>

#include "parallel/comm/gpu_choice.h"
#include "tests/support/scratch_folder.h"

namespace lockstep::testing {
namespace {

class GpuPresence : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(unsetenv("CUDA_VISIBLE_DEVICES"), 0); }
  bool is_present(const Gpu& gpu = {}) const { return gpu_is_present(gpu, root_.path()); }

  ScratchFolder root_;
};

TEST_F(GpuPresence, AFailingDriverCountsUnlessTheUserHidTheGpus) {
  EXPECT_FALSE(is_present());
  EXPECT_TRUE(is_present({.visible = 1}));
  EXPECT_TRUE(is_present({.driver_fails = true}));
  ASSERT_EQ(setenv("CUDA_VISIBLE_DEVICES", "", 1), 0);
  EXPECT_FALSE(is_present({.driver_fails = true}));
}

TEST_F(GpuPresence, OnlyACardsOwnDeviceFileCounts) {
  root_.write("dev/nvidiactl", "");
  EXPECT_FALSE(is_present());
  root_.write("dev/nvidia3", "");
  EXPECT_TRUE(is_present());
}

TEST_F(GpuPresence, ACardWithNoDriverCountsAndTheHostsCardDoesNot) {
  root_.write("sys/bus/pci/devices/0/vendor", "0x10de\n");
  const auto card = root_.write("sys/bus/pci/devices/0/class", "0x030200\n").parent_path();
  EXPECT_TRUE(is_present());
  std::filesystem::create_symlink("../../drivers/nvidia", card / "driver");
  EXPECT_FALSE(is_present());
}

}  // namespace
}  // namespace lockstep::testing
