if(NOT LOCKSTEP_HAS_NCCL)
  return()
endif()
find_package(Boost CONFIG REQUIRED COMPONENTS context)

file(GLOB emulator_sources CONFIGURE_DEPENDS *.cpp)
lockstep_cuda_sources(kernel_sources)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-include;${CMAKE_CURRENT_SOURCE_DIR}/device_code.h;-O1;-Wno-unknown-pragmas")

# A program takes one of these in place of a GPU by naming it in its LOCKSTEP_GPU property.
foreach(name lockstep_emulator lockstep_emulator_sanitized)
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${emulator_sources} ${kernel_sources})
  target_link_libraries(${name} PRIVATE lockstep_cuda lockstep_nccl_headers Boost::context MPI::MPI_C
                        ${CMAKE_DL_LIBS})
  target_compile_definitions(${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_compile_options(${name} PRIVATE -fno-strict-aliasing -fopenmp-simd)
  lockstep_compile_together(${name})
endforeach()

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
# Checks made by calls compile in a fraction of the time of inlined ones.
target_compile_options(lockstep_emulator_sanitized PRIVATE ${sanitizers} -g1
                       $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>
                       $<$<CXX_COMPILER_ID:Clang>:-fsanitize-address-outline-instrumentation>)
target_link_options(lockstep_emulator_sanitized INTERFACE ${sanitizers})
