lockstep_tests(optim lockstep_optim)
