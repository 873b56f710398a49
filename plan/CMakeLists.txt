lockstep_library(plan PUBLIC lockstep_train PRIVATE nlohmann_json::nlohmann_json)
