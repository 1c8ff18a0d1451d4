#!/usr/bin/env bash
# Installs what is missing for a make target, and says so. Does nothing when all is there.
#
#   demo      the C toolchain and libraries that the build needs, and redis-server
#   test      also Sentinel, OpenSSL, Java and Apache Kafka's jars
#   bench     the same as test, and redis-benchmark
#   lint      the build's needs, rustfmt, clippy and shellcheck
#   servers   Redis 8 and Valkey, from conda-forge
#
# System packages are installed on Debian and Ubuntu only; elsewhere they are listed.
set -euo pipefail

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/etl
missing=()

say() { echo "setup: $*" >&2; }
fail() { say "$@"; exit 1; }
has() { command -v "$1" >/dev/null 2>&1; }

# need PACKAGE CHECK...: notes the Debian package unless the check passes.
need() {
  local package=$1
  shift
  if ! "$@" >/dev/null 2>&1 && [[ " ${missing[*]-} " != *" $package "* ]]; then
    missing+=("$package")
  fi
}

has_java_17() {
  [[ $(java -version 2>&1) =~ version\ \"([0-9]+) ]] && ((BASH_REMATCH[1] >= 17))
}

# The copy of the pom is written last, so it marks a whole download of the current version.
has_kafka() { cmp -s "$tools/kafka.pom.xml" "$cache/kafka/pom.xml"; }

need_build() {
  has cargo || fail "Rust is missing: install it with rustup, then run this again"
  need gcc has gcc
  need g++ has g++
  need make has make
  need pkg-config has pkg-config
  need libssl-dev pkg-config --exists openssl
  need zlib1g-dev pkg-config --exists zlib
}

need_test() {
  need_build
  need redis-server has redis-server
  need redis-sentinel has redis-sentinel
  need openssl has openssl
  need java has_java_17
  has_kafka || need maven has mvn
}

# Releases that no longer carry Java 17 have a later one as their default.
java_package() {
  if [[ $(apt-cache policy openjdk-17-jre-headless) =~ Candidate:\ [0-9] ]]; then
    echo openjdk-17-jre-headless
  else
    echo default-jre-headless
  fi
}

install_packages() {
  ((${#missing[@]})) || return 0
  local wanted="${missing[*]/#java/java (17 or later)}" root=()
  has apt-get || fail "install these, as your system names them, then run this again: $wanted"
  if ((EUID != 0)); then
    has sudo || fail "install these as root, then run this again: $wanted"
    root=(sudo)
  fi
  say "installing $wanted"
  "${root[@]}" apt-get update -qq
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]/#java/$(java_package)}"
}

install_kafka() {
  has_kafka && return
  say "downloading Apache Kafka's jars from Maven Central into $cache/kafka"
  rm -rf "$cache/kafka"
  mkdir -p "$cache/kafka"
  mvn --batch-mode --quiet --file "$tools/kafka.pom.xml" dependency:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$cache/kafka"
  cp "$tools/kafka.pom.xml" "$cache/kafka/pom.xml"
}

install_rust_component() {
  local subcommand=$1 component=$2
  cargo "$subcommand" --version >/dev/null 2>&1 && return
  has rustup || fail "install Rust's $component, then run this again"
  say "installing $component"
  rustup component add "$component"
}

install_server() {
  local folder=$cache/$1 program=$2 package=$3
  [[ -x $folder/bin/$program ]] && return
  has micromamba || fail "micromamba is missing. It is one file: get it from your package manager" \
    "or as the installation page of the Mamba project's manual says, and put it on PATH"
  say "installing $package from conda-forge into $folder"
  micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$package"
}

(($#)) || fail "usage: $0 demo|test|bench|lint|servers..."

for goal; do
  case $goal in
    demo) need_build; need redis-server has redis-server ;;
    test) need_test ;;
    bench) need_test; need redis-tools has redis-benchmark; need maven has mvn ;;
    lint) need_build; need shellcheck has shellcheck ;;
    servers) ;;
    *) fail "unknown goal '$goal': expected demo, test, bench, lint or servers" ;;
  esac
done

install_packages

for goal; do
  case $goal in
    test | bench) install_kafka ;;
    lint)
      install_rust_component fmt rustfmt
      install_rust_component clippy clippy
      ;;
    servers)
      install_server redis-8 redis-server 'redis-server=8'
      install_server valkey valkey-server valkey-server
      ;;
  esac
done
