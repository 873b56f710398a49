lockstep_library(model FOLDERS hub PUBLIC lockstep_parallel nlohmann_json::nlohmann_json)

pkg_check_modules(adapter_patterns REQUIRED IMPORTED_TARGET libpcre2-8)
target_link_libraries(lockstep_model PRIVATE PkgConfig::adapter_patterns)
