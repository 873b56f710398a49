lockstep_library(data PUBLIC lockstep_core
                 PRIVATE nlohmann_json::nlohmann_json PkgConfig::xxhash Threads::Threads)
