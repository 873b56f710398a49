# The product's code, with faults put in between its libraries by the linker.
add_executable(faulty_lockstep faulty_hardware.cpp ${PROJECT_SOURCE_DIR}/launch/main.cpp)
target_link_libraries(faulty_lockstep PRIVATE lockstep_launch)
target_link_options(faulty_lockstep PRIVATE
                    LINKER:--wrap=_ZN8lockstep10DataLoader4nextEv
                    LINKER:--wrap=_ZN8lockstep12WeightBuffer16detach_gradientsEl)

lockstep_tests(monitor lockstep_train lockstep_job_testing)
target_compile_definitions(monitor_tests PRIVATE FAULTY_LOCKSTEP="$<TARGET_FILE:faulty_lockstep>")
add_dependencies(monitor_tests faulty_lockstep)
