lockstep_library(plan PUBLIC lockstep_inference PRIVATE nlohmann_json::nlohmann_json)
