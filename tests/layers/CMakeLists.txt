add_test(NAME IncludesGoOneWay COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/check_includes.sh
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME IncludeCheckFindsPlantedFaults COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/plant_faults.sh
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(IncludesGoOneWay IncludeCheckFindsPlantedFaults PROPERTIES LABELS layers)
