pkg_check_modules(adapter_patterns REQUIRED IMPORTED_TARGET libpcre2-8)
lockstep_library(model_io PUBLIC lockstep_model PRIVATE PkgConfig::adapter_patterns)
