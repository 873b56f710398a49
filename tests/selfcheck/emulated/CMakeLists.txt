lockstep_tests(selfcheck_emulated lockstep_selfcheck lockstep_job_testing)
set_target_properties(selfcheck_emulated_tests PROPERTIES LOCKSTEP_GPU lockstep_emulator)
target_compile_definitions(selfcheck_emulated_tests
                           PRIVATE LOCKSTEP_EMULATED_BINARY="$<TARGET_FILE:lockstep_emulated>")
add_dependencies(selfcheck_emulated_tests lockstep_emulated)
