lockstep_tests(parity lockstep_job_testing lockstep_model_io)
target_compile_definitions(parity_tests PRIVATE RECORDED_CASES="${CMAKE_CURRENT_SOURCE_DIR}/recorded")
