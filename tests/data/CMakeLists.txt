lockstep_tests(data lockstep_data)
