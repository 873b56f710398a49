#!/usr/bin/env bash
# Measures speed and memory.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=scripts/python.sh
source "$root/scripts/python.sh"

install_packages build
build lockstep
case "${1:-}" in
  costs)
    install_packages python
    run_python python3 bench.costs "${@:2}"
    ;;
  precision)
    install_packages python demo
    run_python python3 bench.precision "${@:2}"
    ;;
  *) run_with_torch bench.speed "$@" ;;
esac
