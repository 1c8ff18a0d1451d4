#!/usr/bin/env bash
# Installs the driver's Python packages and builds the Flink jobs, both into the cache folder.
# Does nothing when both are current.
set -euo pipefail

bench=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/etl/bench

say() { echo "setup: $*" >&2; }
fail() { say "$@"; exit 1; }

# require PACKAGE CHECK...: installs the Debian package unless the check passes.
require() {
  local package=$1 root=()
  shift
  "$@" >/dev/null 2>&1 && return
  command -v apt-get >/dev/null || fail "install $package, as your system names it, then run this again"
  ((EUID == 0)) || root=(sudo)
  say "installing $package"
  "${root[@]}" apt-get update -qq
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package"
}

# Each stamp is written last, so it marks a finished installation of the current sources.
install_driver() {
  cmp -s "$bench/requirements.txt" "$cache/venv/stamp" && return
  require python3-venv python3 -c 'import ensurepip'
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || fail "the driver needs Python 3.11 or later"
  say "installing the driver's Python packages into $cache/venv"
  python3 -m venv --clear "$cache/venv"
  "$cache/venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$bench/requirements.txt"
  cp "$bench/requirements.txt" "$cache/venv/stamp"
}

build_flink() {
  local sources
  sources=$(cat "$bench/flink/pom.xml" "$bench"/flink/src/peers/*.java | cksum)
  [[ -f $cache/flink/stamp && $(<"$cache/flink/stamp") == "$sources" ]] && return
  require default-jdk-headless command -v javac
  say "building the Flink jobs into $cache/flink"
  rm -rf "$cache/flink"
  mvn --batch-mode --quiet --file "$bench/flink/pom.xml" -Doutput="$cache/flink" \
    compile dependency:copy-dependencies
  echo "$sources" >"$cache/flink/stamp"
}

install_driver
build_flink
