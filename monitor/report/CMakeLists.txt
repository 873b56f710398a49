lockstep_library(report PUBLIC lockstep_core PRIVATE nlohmann_json::nlohmann_json)

# The page, its style and its script are compiled into the program.
file(READ page.html report_page)
file(READ page.css report_style)
file(READ charts.js report_script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.html page.css charts.js)
configure_file(report_assets.h.in report_assets.h @ONLY)
target_include_directories(lockstep_report SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
