find_package(yaml-cpp REQUIRED)
# The target was renamed in version 0.8.
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

lockstep_library(config FOLDERS keys
                 PUBLIC lockstep_model_io lockstep_monitor lockstep_optim
                 PRIVATE nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)
