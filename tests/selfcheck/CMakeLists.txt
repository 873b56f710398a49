lockstep_tests(selfcheck lockstep_launch lockstep_job_testing)
target_compile_definitions(selfcheck_tests PRIVATE LOCKSTEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

if(LOCKSTEP_HAS_NCCL)
  add_subdirectory(emulated)
endif()
