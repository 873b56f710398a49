lockstep_library(parallel FOLDERS comm expert pipeline tensor zero
                 PUBLIC lockstep_autograd lockstep_cuda lockstep_job
                 PRIVATE lockstep_nccl_headers MPI::MPI_C)
