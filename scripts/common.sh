# shellcheck shell=bash
# What every command needs: packages, a build, and the way to start ranks.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)

say() { printf 'run: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# packages_of GROUP...
packages_of() {
  awk -v groups=" $* " 'NF && index(groups, " " $1 " ") { for (i = 2; i <= NF; i++) print $i }' \
    "$root/scripts/packages.txt"
}

# pkg-config is a transitional name in newer releases, so what a package provides counts too.
installed_packages() {
  dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides}\n' |
    sed -n 's/^installed //p' | tr -s ' ,' '\n'
}

# install_packages GROUP...
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "this is not Debian or Ubuntu; going on as if the packages of scripts/packages.txt were here"
    return
  fi
  local missing as_root=()
  mapfile -t missing < <(packages_of "$@" | grep -vxFf <(installed_packages))
  ((${#missing[@]})) || return 0

  say "installing missing packages: ${missing[*]}"
  if ((EUID != 0)); then
    as_root=(sudo)
    if ! may_sudo; then
      say "this user may not install packages. Have this run, then try again:"
      printf '\n  sudo apt-get update && sudo apt-get install --no-install-recommends %s\n\n' \
        "${missing[*]}" >&2
      exit 1
    fi
  fi
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  # One unreachable source need not stop us: the install says so if it mattered.
  "${apt[@]}" update >&2 || say "apt-get update failed; trying the lists that are here"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2
}

may_sudo() {
  command -v sudo >/dev/null || return 1
  sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }
}

# Free memory in MiB, within a container's limit.
free_memory() {
  local free limit file
  free=$(awk '$1 == "MemAvailable:" { print int($2 / 1024) }' /proc/meminfo)
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    limit=$(cat "$file" 2>/dev/null) || continue
    if [[ $limit =~ ^[0-9]+$ ]] && ((limit >> 20 < free)); then free=$((limit >> 20)); fi
  done
  echo "$free"
}

# How many compilers or tests to run at once: one a core, each with 1.5 GiB.
job_count() {
  local cores fit
  # nproc obeys OpenMP's variables, which are meant for training.
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  fit=$(($(free_memory) / 1536))
  echo "${LOCKSTEP_JOBS:-$((fit < 1 ? 1 : fit < cores ? fit : cores))}"
}

configure() {
  local log
  log=$(cmake -S "$root" --preset release ${LOCKSTEP_WERROR:+"-DLOCKSTEP_WERROR=$LOCKSTEP_WERROR"} 2>&1) ||
    die "CMake could not configure the build:"$'\n'"$log"
}

# build TARGET...
build() {
  configure
  cmake --build "$root/build" --parallel "$(job_count)" --target "$@" >&2
}
