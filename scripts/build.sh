#!/usr/bin/env bash
# Builds build/lockstep, or the named targets.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

install_packages build
build "${@:-lockstep}"
