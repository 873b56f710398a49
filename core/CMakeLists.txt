lockstep_library(core PUBLIC fmt::fmt PRIVATE OpenMP::OpenMP_CXX)
