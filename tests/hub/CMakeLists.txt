lockstep_tests(hub lockstep_model nlohmann_json::nlohmann_json)
