# Device tensors for tests, the double-precision reference, and the cases that compare a back end
# with it. None of it needs GoogleTest.
file(GLOB cases CONFIGURE_DEPENDS cases/*.cpp)
add_library(lockstep_kernel_testing STATIC tensors.cpp reference.cpp ${cases})
target_compile_options(lockstep_kernel_testing PRIVATE -O1)
target_link_libraries(lockstep_kernel_testing PUBLIC lockstep_kernels)

# The tests of every back end. Whoever links them defines make_tested_backend() of suite/suite.h.
file(GLOB suite CONFIGURE_DEPENDS suite/*.cpp)
add_library(lockstep_kernel_suite OBJECT ${suite})
target_compile_options(lockstep_kernel_suite PRIVATE -O0)
target_link_libraries(lockstep_kernel_suite PUBLIC lockstep_kernel_testing GTest::gmock)

lockstep_tests(kernels lockstep_kernel_suite)
