#!/bin/sh
# Starts the program of this file's name in libexec/, with the bundle's libraries and NVIDIA's.
set -eu

self=$(readlink -f "$0")
root=${self%/*/*}
case $root in *[:\;]*)
  printf "lockstep: error: the loader cannot use a path with ':' or ';'; move %s\n" "$root" >&2
  exit 2
  ;;
esac

folders=$root/lib
add() { if [ -d "$1" ]; then folders=$folders:$1; fi; }

# The bundle's MPI only lets one rank start. Several must use the one that launched them.
ranks=${OMPI_COMM_WORLD_SIZE:-${PMI_SIZE:-${PMIX_RANK:+several}}}
if [ "${ranks:-1}" = 1 ]; then add "$root/lib/mpi"; fi

folders=$folders${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
add_toolkit() { add "$1/lib64" && add "$1/lib"; }
if [ -n "${CUDA_HOME:-}" ]; then add_toolkit "$CUDA_HOME"; fi

# The packages that pip installs with PyTorch. Without a Python there are none.
packages=$("${LOCKSTEP_PYTHON:-python3}" -c 'import sys; print("\n".join(sys.path))' \
  </dev/null 2>/dev/null) || packages=
set -f
IFS='
'
for place in $packages; do
  set +f
  for folder in "$place"/nvidia/*/lib; do add "$folder"; done
done
add_toolkit /usr/local/cuda

LD_LIBRARY_PATH=$folders exec "$root/libexec/${self##*/}" "$@"
