#!/usr/bin/env bash
# Compares training, import and export with PyTorch and transformers.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=scripts/python.sh
source "$root/scripts/python.sh"

install_packages build
build lockstep
run_with_torch tests.parity.compare "$@"
