#!/bin/bash
# Trains under Slurm until the run is finished, however many time limits that takes.
#
#   sbatch --nodes=8 --time=4:00:00 scripts/slurm.sbatch my.yaml --set parallel.tensor=8
#
# Flags before the script's name override those below. LOCKSTEP names the binary, and
# LOCKSTEP_SRUN_MPI what srun speaks to MPI. See docs/guides/scale-out.md.
#
#SBATCH --job-name=lockstep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=4:00:00
# Ten minutes before the limit every rank gets SIGUSR1: time for a step, a validation and a save.
#SBATCH --signal=USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

if (($# == 0)); then
  echo "usage: sbatch [SLURM FLAGS] scripts/slurm.sbatch CONFIG [--set key=value]..." >&2
  exit 2
fi

usual=lockstep
if [[ -x build/lockstep ]]; then usual=build/lockstep; fi

# A cut network can leave srun waiting for ever. So each rank of this node holds a shared lock on a
# file for as long as it lives, and srun is ended once that lock has been free for a while.
alive=$(command -p mktemp /tmp/lockstep-ranks-XXXXXX) || exit 1
trap 'command -p rm -f "$alive"' EXIT
# shellcheck disable=SC2016  # the task's own shell expands these
as_rank='if [[ -O $0 ]] && exec {held}>>"$0" && command -p flock -s $held; then echo >&$held; fi; exec "$@"'

# Ranks that stop on request all exit with 75, and killing the later ones would hide that status.
# --wait ends those that a dead rank leaves behind.
srun --mpi="${LOCKSTEP_SRUN_MPI:-pmix}" --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  --kill-on-bad-exit=0 --wait=120 /bin/bash -c "$as_rank" "$alive" \
  "${LOCKSTEP:-$usual}" train "$@" &
srun=$!

end_lingering_srun() {
  local seconds_free=0
  while ((seconds_free <= ${LOCKSTEP_SRUN_GRACE:-60})); do
    command -p sleep 1 >/dev/null 2>&1
    kill -0 "$srun" 2>/dev/null || return
    if [[ -s $alive ]] && command -p flock -n "$alive" /bin/true; then
      seconds_free=$((seconds_free + 1))
    else
      seconds_free=0
    fi
  done
  echo "lockstep: error: the ranks have ended and srun has not; is the network cut?" >&2
  kill -KILL "$srun"
}
end_lingering_srun &
wait "$srun"
status=$?

if ((status == 75)); then
  echo "lockstep has saved and stopped; job $SLURM_JOB_ID goes back into the queue" >&2
  scontrol requeue "$SLURM_JOB_ID" || exit 1
fi
exit "$status"
