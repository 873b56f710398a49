set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

lockstep_library(parallel PUBLIC lockstep_autograd PRIVATE MPI::MPI_CXX)
