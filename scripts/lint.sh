#!/usr/bin/env bash
# Checks the named files, or all. Every tool runs, so one pass shows every finding.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=scripts/python.sh
source "$root/scripts/python.sh"

install_packages build lint python
tools=$root/.cache/lint
make_venv "$tools" "$root/scripts/requirements-lint.txt"
configure

files=()
for file in "$@"; do
  [[ -f $file ]] || die "there is no file $file"
  files+=("$(realpath --relative-to="$root" "$file")")
done
cd "$root" || exit
if (($# == 0)); then
  mapfile -t files < <(find . \( -path './build*' -o -path ./runs -o -path './.*' ! -path './.ci*' \) \
    -prune -o -type f -printf '%P\n' | sort)
fi

failed=()

# check NAME PATTERN COMMAND...: runs the command on the files that match.
check() {
  local matching
  mapfile -t matching < <(printf '%s\n' "${files[@]}" | grep -P "$2")
  ((${#matching[@]})) || return 0
  say "$1: ${#matching[@]} files"
  "${@:3}" "${matching[@]}" || failed+=("$1")
}

tidy() {
  "$tools/bin/python" scripts/tidy_commands.py {build,.cache/tidy}/compile_commands.json "$@" |
    xargs -r -d '\n' -n 1 -P "$(job_count)" bash scripts/tidy.sh
}

check clang-format '\.(h|cpp|cu|cuh)$' clang-format --dry-run --Werror
check shellcheck '(\.sh|\.sbatch|^run|^\.ci/run)$' shellcheck --external-sources
check 'ruff format' '\.py$' "$tools/bin/ruff" format --quiet --diff
check ruff '\.py$' "$tools/bin/ruff" check --quiet
check mypy '^(?!tests/).*\.py$' "$tools/bin/mypy" --no-error-summary
check links '\.(md|h|cpp|cu|cuh|py|sh|sbatch|cmake|yaml)$' "$tools/bin/python" scripts/check_links.py
check clang-tidy '\.(cpp|cu)$' tidy

((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
say "lint found nothing"
