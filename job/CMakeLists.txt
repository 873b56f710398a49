lockstep_library(job PUBLIC lockstep_core PRIVATE MPI::MPI_C OpenMP::OpenMP_CXX)
# Only MPI's C interface is used.
target_compile_definitions(lockstep_job PUBLIC OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
