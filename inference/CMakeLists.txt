lockstep_library(inference PUBLIC lockstep_train PRIVATE nlohmann_json::nlohmann_json)
