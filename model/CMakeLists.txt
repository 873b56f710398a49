lockstep_library(model FOLDERS hub PUBLIC lockstep_parallel nlohmann_json::nlohmann_json)
