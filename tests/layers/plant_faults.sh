#!/usr/bin/env bash
# Plants faults in a copy of the sources, and expects check_includes.sh to name each.
set -euo pipefail

root=$PWD
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
for list in */CMakeLists.txt; do cp -r "${list%/*}" "$copy"; done
cp -r bench docs "$copy"
cd "$copy"

# expect TEXT: the check fails, and says this.
expect() {
  local said
  if said=$(bash "$root/tests/layers/check_includes.sh" 2>&1) || [[ $said != *"$1"* ]]; then
    echo "expected a failure with \"$1\", but the check said: $said"
    exit 1
  fi
}

# plant FILE LINE TEXT
plant() {
  echo "$2" >"$1"
  expect "$3"
  rm "$1"
}

# Spaces in the table must not hide its rows.
sed -i 's/|/ |  /g' docs/design.md
plant core/x.h '#include "model/x.h"' 'core/x.h must not include model/x.h'
plant core/x.h '  # include <model/x.h>' 'core/x.h must not include model/x.h'
plant core/x.h '#include "../model/x.h"' 'must not include ../model/x.h'
plant data/x.h '#include "hub/x.h"' 'data/x.h must not include hub/x.h'
plant train/step/x.h '#include "train/loop/x.h"' 'must not include train/loop/x.h'
echo '#include "model/x.h"' >model/y.cpp
plant model/x.h '#include "model/y.h"' 'loop'

rm -r train/replay
expect 'train/replay has no includes'
# shellcheck disable=SC2016 # The backquotes are Markdown's.
sed -i '/`optim\/`/d' docs/design.md
expect 'does not list optim/'
