lockstep_library(test_support PUBLIC lockstep_core GTest::gmock)
