#!/usr/bin/env bash
# Runs the Lua bridge's tests in the given unit-test binary under Valgrind, with Lua's collector stressed.
# Fails on a memory error, a leak or a failed test.
set -euo pipefail

binary=${1:?usage: $0 UNIT_TEST_BINARY}
found=99
export ETL_TEST_STRESS_GC=1

# A longjmp over a Rust frame that owns something shows as a definite leak.
check() {
  valgrind --error-exitcode=$found --leak-check=full --show-leak-kinds=definite \
    --errors-for-leak-kinds=definite "$binary" --test-threads=1 "$@"
}

# Valgrind sees nothing if the binary has an allocator of its own, so it must first find a planted error.
status=0
report=$(check --ignored script::tests::memcheck:: 2>&1) || status=$?
if ((status != found)) || [[ $report != *"Invalid read"* ]]; then
  printf '%s\nmemcheck: Valgrind missed a planted use after free\n' "$report" >&2
  exit 1
fi
echo "memcheck: Valgrind found the planted use after free"

check script::
