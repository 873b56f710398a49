lockstep_tests(hub lockstep_model_io nlohmann_json::nlohmann_json)
