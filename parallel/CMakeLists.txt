find_package(MPI REQUIRED COMPONENTS C)

lockstep_library(parallel FOLDERS comm expert pipeline tensor zero
                 PUBLIC lockstep_autograd lockstep_cuda
                 PRIVATE lockstep_nccl_headers MPI::MPI_C OpenMP::OpenMP_CXX)
# Only MPI's C interface is used.
target_compile_definitions(lockstep_parallel PUBLIC OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
