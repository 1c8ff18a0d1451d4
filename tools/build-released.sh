#!/usr/bin/env bash
# Prints the path of a debug build of the given commit, and first builds it unless the cache has it.
# It builds in the checkout's target folder, for the dependencies there, and leaves debug/etl as it was.
set -euo pipefail

say() { echo "build-released: $*" >&2; }
fail() { say "$@"; exit 1; }

wanted=${1:?usage: $0 COMMIT}
cd "$(dirname "${BASH_SOURCE[0]}")/.."
commit=$(git rev-parse --verify --quiet "$wanted^{commit}") ||
  fail "this checkout lacks the commit $wanted; if it is shallow, run 'git fetch --unshallow'"
folder=${XDG_CACHE_HOME:-$HOME/.cache}/etl/released/$commit
target=${CARGO_TARGET_DIR:-target}
built=$target/debug/etl
kept=$target/debug/etl.kept

put_back() {
  rm -rf "$built" "$folder/source"
  if [[ -e $kept ]]; then mv "$kept" "$built"; fi
}

if [[ ! -x $folder/etl ]]; then
  say "building $commit into $folder"
  if [[ -e $built ]]; then mv "$built" "$kept"; fi
  trap put_back EXIT
  mkdir -p "$folder/source"
  # Cargo goes by the files' times, so they must be newer than an earlier build of another commit.
  git archive "$commit" | tar -xm -C "$folder/source"
  # A profile of its own keeps Cargo from taking this build for that of the checkout.
  cargo build --locked --bin etl --manifest-path "$folder/source/Cargo.toml" --target-dir "$target" \
    --config profile.dev.package.etl.codegen-units=17 >&2 || fail "cannot build $commit"
  # The last step is a rename, so the file marks a whole build.
  cp "$built" "$folder/etl.part"
  mv "$folder/etl.part" "$folder/etl"
fi
echo "$folder/etl"
