lockstep_tests(plan lockstep_job_testing lockstep_plan)
target_compile_definitions(plan_tests PRIVATE LOCKSTEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
