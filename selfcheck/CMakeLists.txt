# The double-precision reference and the cases that compare a back end with it. The tests use them
# too.
file(GLOB cases CONFIGURE_DEPENDS cases/*.cpp)
add_library(lockstep_kernel_testing STATIC tensors.cpp reference.cpp reference_losses.cpp
            ${cases})
target_compile_options(lockstep_kernel_testing PRIVATE -O1)
target_link_libraries(lockstep_kernel_testing PUBLIC lockstep_kernels)
lockstep_compile_together(lockstep_kernel_testing)

file(GLOB workloads CONFIGURE_DEPENDS *workloads.cpp)
add_library(lockstep_selfcheck STATIC arrays.cpp collectives.cpp comparison.cpp probe_cases.cpp
            report.cpp selfcheck.cpp timing.cpp ${workloads})
# These only direct the work. At -O0 their slow copies of templates would serve the whole program.
target_compile_options(lockstep_selfcheck PRIVATE -O1)
target_link_libraries(lockstep_selfcheck PUBLIC lockstep_kernel_testing lockstep_train
                      PRIVATE nlohmann_json::nlohmann_json)
lockstep_compile_together(lockstep_selfcheck)
