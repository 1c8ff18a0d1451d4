#!/usr/bin/env bash
# Builds the container image, and runs the pipeline of deploy/kubernetes in it against a real Kafka and
# Redis on loopback: as the image's user, as PID 1, on a read-only file system.
#
# It uses Docker if an engine answers. Otherwise it uses buildah, as root, and needs no image registry:
# the bases are made with debootstrap and this machine's Rust. They stay in the cache folder, as does
# cargo's cache.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/etl
image=localhost/etl:test
container=etl-image-test-$$
records=1000
work=$(mktemp -d)

say() { echo "image-test: $*" >&2; }

fail() {
  for log in "$work"/*.log; do
    if [[ -s $log ]]; then tail --verbose --lines=30 "$log" >&2; fi
  done
  say "FAILED: $*"
  exit 1
}

# expect WHAT FOUND PATTERN
expect() {
  [[ $2 =~ $3 ]] || fail "$1 is '$2', which does not match '$3'"
  say "$1: $2"
}

# eventually WHAT CHECK...
eventually() {
  local what=$1 deadline=$((SECONDS + 120))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "waited in vain for $what"
    [[ -z ${etl-} ]] || kill -0 "$etl" 2>/dev/null || fail "etl ended during the wait for $what"
    sleep 0.2
  done
}

clean_up() {
  local job
  for job in $(jobs -pr); do kill -KILL "$job"; done
  wait
  "${engine}_remove" || true
  rm -rf "$work"
} >/dev/null 2>&1

# Each engine has the same functions. `start` runs the image's own command with $work/config at /etc/etl,
# $work/secrets at /run/secrets/etl and $variables set, and leaves in $etl a child that ends as it does.

docker_build() { DOCKER_BUILDKIT=1 docker build --tag "$image" .; }
docker_setting() { docker image inspect --format "{{range .Config.$1}}{{println .}}{{end}}" "$image"; }
docker_bytes() { docker export "$container" | wc -c; }
docker_exec() { docker exec "$container" "$@"; }
docker_user() { docker top "$container" -o pid,uid | awk 'NR == 2 { print $2 }'; }
docker_terminate() { docker kill --signal TERM "$container" >/dev/null; }
docker_remove() { docker rm --force "$container"; }

docker_start() {
  docker run --name "$container" --network host --read-only --cap-drop ALL "${variables[@]/#/--env=}" \
    --volume "$work/config:/etc/etl:ro" --volume "$work/secrets:/run/secrets/etl:ro" \
    "$image" >"$work/etl.log" 2>&1 &
  etl=$!
}

buildah() {
  TMPDIR=$cache/image BUILDAH_ISOLATION=chroot \
    command buildah --root "$cache/image/storage" --runroot "$cache/image/run" --storage-driver vfs "$@"
}

has_image() { buildah inspect --type image "$1" >/dev/null 2>&1; }

make_debian_base() {
  say "making $1 with debootstrap"
  local draft root
  draft=$(buildah from scratch)
  root=$(buildah mount "$draft")
  debootstrap --variant=minbase bookworm "$root" >"$work/debootstrap.log" || fail "debootstrap failed"
  rm -f "$root"/var/cache/apt/archives/*.deb "$work/debootstrap.log"
  buildah commit --quiet --rm "$draft" "$1"
}

# It trusts what this machine trusts, so that cargo gets through the same proxies.
make_rust_base() {
  say "making $1 from this machine's Rust"
  local draft root toolchain
  draft=$(buildah from "$2")
  root=$(buildah mount "$draft")
  toolchain=$(rustc --print sysroot)
  buildah run "$draft" -- sh -c 'apt-get update -qq && apt-get install -y -qq --no-install-recommends \
    ca-certificates gcc g++ make pkg-config libssl-dev zlib1g-dev >/dev/null && apt-get clean'
  cp "$toolchain"/bin/{cargo,rustc} "$root/usr/local/bin/"
  cp -a "$toolchain/lib" "$root/usr/local/"
  cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
  buildah commit --quiet --rm "$draft" "$1"
}

buildah_build() {
  ((EUID == 0)) || fail "no Docker engine answers, and debootstrap needs root"
  local debian=localhost/etl-debian:bookworm rust
  rust=localhost/etl-rust:$(cargo --version | cut -d' ' -f2)
  mkdir -p "$cache/image"
  has_image "$debian" || make_debian_base "$debian"
  has_image "$rust" || make_rust_base "$rust" "$debian"
  # Only Docker's format has a health check.
  buildah bud --format docker --pull-never --tag "$image" \
    --build-arg "RUST_IMAGE=$rust" --build-arg "DEBIAN_IMAGE=$debian" .
  buildah rmi --prune >/dev/null
}

buildah_inspect() { buildah inspect --type image --format "$1" "$image"; }
buildah_setting() { buildah_inspect "{{range .Docker.Config.$1}}{{println .}}{{end}}"; }
buildah_bytes() { tar --create --one-file-system --directory "$root" . | wc -c; }
buildah_exec() { "${enter[@]}" "$@"; }
buildah_process() { awk '{ print $1 }' "/proc/$etl/task/$etl/children"; }
buildah_user() { awk '/^Uid:/ { print $2 }' "/proc/$(buildah_process)/status"; }
buildah_terminate() { kill -TERM "$(buildah_process)"; }
buildah_remove() { buildah rm "$container"; }

# `buildah run` gives neither a PID namespace nor a read-only root here, so unshare and chroot do.
buildah_start() {
  local environment command
  root=$(buildah mount "$(buildah from --name "$container" "$image")")
  mkdir -p "$root"/{dev,proc,run/secrets}
  cp -a "$work/config/." "$root/etc/etl/"
  cp -a "$work/secrets" "$root/run/secrets/etl"
  mapfile -t environment < <(buildah_setting Env | grep .)
  mapfile -t command < <({ buildah_setting Entrypoint && buildah_setting Cmd; } | grep .)
  enter=(env -i "${environment[@]}" "${variables[@]}" "$(command -v chroot)")
  enter+=("--userspec=$(buildah_inspect '{{.Docker.Config.User}}')" "$root")
  # shellcheck disable=SC2016 # The inner shell expands these.
  unshare --pid --fork --kill-child --mount sh -ec '
    mount --bind "$0" "$0"; mount -o remount,bind,ro "$0"
    mount --rbind /dev "$0/dev"; mount -t proc proc "$0/proc"
    exec "$@"' "$root" "${enter[@]}" "${command[@]}" >"$work/etl.log" 2>&1 &
  etl=$!
}

free_ports() {
  perl -MIO::Socket::INET -e \
    'print join(" ", map $_->sockport, map IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 1), 1..4), "\n"'
}

java=(java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.net.preferIPv4Stack=true
  -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info
  -cp "$cache/kafka/*")

start_kafka() {
  cat >"$work/kafka.properties" <<END
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:$kafka_port,CONTROLLER://127.0.0.1:$controller_port
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:$controller_port
log.dirs=$work/kafka
num.partitions=2
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
END
  "${java[@]}" kafka.tools.StorageTool format --config "$work/kafka.properties" \
    --cluster-id ZXRsLXRlc3QtY2x1c3Rlcg >"$work/kafka.log" 2>&1 || fail "cannot format Kafka's storage"
  "${java[@]}" kafka.Kafka "$work/kafka.properties" >"$work/kafka.log" 2>&1 &
  eventually "Kafka to start" grep "Kafka Server started" "$work/kafka.log"
}

send_clicks() {
  seq --format '{"user_id":%g,"page":"/Pricing?x=1"}' "$records" |
    "${java[@]}" org.apache.kafka.tools.ConsoleProducer --bootstrap-server "127.0.0.1:$kafka_port" \
      --topic clicks >"$work/producer.log" 2>&1 || fail "cannot send records"
}

redis() { REDISCLI_AUTH=$(<"$work/secrets/redis-password") redis-cli -h 127.0.0.1 -p "$redis_port" "$@"; }
has_counted_all() { (($(redis get views:/pricing) >= records)); }

engine=buildah
if docker info >/dev/null 2>&1; then engine=docker; fi
trap clean_up EXIT

say "building with $engine"
"${engine}_build"
expect "the address of its routes" "$("${engine}_setting" Env | grep ^ETL_)" '^ETL__HTTP__LISTEN=0.0.0.0:9600$'

read -r kafka_port controller_port redis_port http_port < <(free_ports)
mkdir "$work/config" "$work/secrets"
sed -n '/pipeline.yaml: |/,$ s/^    //p' deploy/kubernetes/configmap.yaml >"$work/config/pipeline.yaml"
echo "password-$RANDOM" >"$work/secrets/redis-password"
chmod -R a+rX "$work/config" "$work/secrets"

redis-server --bind 127.0.0.1 --port "$redis_port" --dir "$work" --save '' \
  --requirepass "$(<"$work/secrets/redis-password")" >"$work/redis.log" &
start_kafka
send_clicks

variables=("KAFKA_BROKERS=127.0.0.1:$kafka_port" "REDIS_URL=redis://127.0.0.1:$redis_port"
  "ETL__HTTP__LISTEN=127.0.0.1:$http_port")
"${engine}_start"
eventually "$records views in Redis" has_counted_all

expect "its size in MB, under 100" "$(($("${engine}_bytes") / 1000000))" '^[1-9][0-9]?$'
expect "its user" "$("${engine}_user")" '^10001$'
mapfile -t health_check < <("${engine}_setting" Healthcheck.Test | grep . | tail --lines=+2)
health_check+=("127.0.0.1:$http_port")
"${engine}_exec" "${health_check[@]}" >"$work/health.log" 2>&1 || fail "the health check failed"
say "its health check passes"

"${engine}_terminate"
running=$etl etl='' code=0
eventually "etl to stop on SIGTERM" sh -c "! kill -0 $running"
wait "$running" || code=$?
expect "its exit code after SIGTERM" "$code" '^0$'
expect "the views counted" "$(redis get views:/pricing)" "^$records\$"
expect "the last user's page" "$(redis get "user:$records")" '"page":"/pricing"'
say "passed"
