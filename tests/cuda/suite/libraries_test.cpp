// NVIDIA's real libraries load without a GPU, so this much of them can be tested anywhere.
#include <gmock/gmock.h>

#include "core/error.h"
#include "kernels/cuda/cublas.h"
#include "parallel/comm/nccl_communicator.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(NvidiaLibraries, HaveEveryFunctionThatTheBackEndCalls) {
  const cuda::Cublas cublas;
  EXPECT_THAT(cublas.cublasLtGetStatusString(CUBLAS_STATUS_SUCCESS), HasSubstr("success"));
  EXPECT_EQ(why_nccl_is_unusable(), "");
}

TEST(NvidiaLibraries, AMissingOneIsNamed) {
  EXPECT_THAT([] { cuda::library_function("libabsent.so.1", "any"); },
              ThrowsMessage<Error>(HasSubstr("cannot load libabsent.so.1")));
  EXPECT_THAT([] { cuda::library_function(cuda::Cublas::file(), "absent"); },
              ThrowsMessage<Error>(HasSubstr("has no absent")));
}

}  // namespace
}  // namespace lockstep
