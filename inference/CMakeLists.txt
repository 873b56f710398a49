lockstep_library(inference FOLDERS generation PUBLIC lockstep_train PRIVATE nlohmann_json::nlohmann_json)
