lockstep_tests(core lockstep_core)
