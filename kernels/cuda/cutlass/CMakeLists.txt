# Only sm_90a has these kernels' instructions, so the build's other architectures are taken away.
get_directory_property(options COMPILE_OPTIONS)
list(FILTER options EXCLUDE REGEX "generate-code")
set_property(DIRECTORY PROPERTY COMPILE_OPTIONS ${options})

add_library(lockstep_cutlass STATIC grouped_gemm.cu)
set_target_properties(lockstep_cutlass PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_options(lockstep_cutlass PRIVATE --generate-code=arch=compute_90a,code=sm_90a)
# An assertion in a kernel would make ptxas run its products one at a time.
target_compile_definitions(lockstep_cutlass PRIVATE NDEBUG)
target_include_directories(lockstep_cutlass SYSTEM PRIVATE ${LOCKSTEP_CUTLASS_INCLUDE_DIR})
target_link_libraries(lockstep_cutlass PRIVATE lockstep_cuda CUDA::cudart_static)
