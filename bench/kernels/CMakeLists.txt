# Not in the default build: cmake --build build --target kernel_bench
find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(kernel_bench kernel_bench.cpp)
  target_link_libraries(kernel_bench PRIVATE lockstep_selfcheck lockstep_dnnl OpenMP::OpenMP_CXX
                                             benchmark::benchmark)
endif()

# Run by ./run bench kl.
add_executable(fused_kl fused_kl.cpp)
target_link_libraries(fused_kl PRIVATE lockstep_autograd)
