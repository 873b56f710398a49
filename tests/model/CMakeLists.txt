lockstep_tests(model lockstep_model)
