lockstep_library(core PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
