# Each target first installs what it needs, and says so.

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/etl

# Most tests wait on servers, so more of them run at once than a small machine has cores.
TEST_THREADS ?= 4
# Runs only the tests whose names contain this: `make test TESTS=main_job::kafka`.
TESTS ?=

SUITE = cargo test --locked --test suite -- --test-threads=$(TEST_THREADS) --skip offline:: $(TESTS)

.PHONY: demo test lint test-servers

# A pipeline at work on an embedded Kafka and a Redis of its own.
demo:
	@tools/setup.sh demo
	cargo run --locked -- demo

# Every test. They start their own Kafka and Redis on loopback.
test:
	@tools/setup.sh test
	cargo test --locked -- --test-threads=$(TEST_THREADS) $(TESTS)

lint:
	@tools/setup.sh lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck .ci/run $(wildcard tools/*.sh bench/*.sh deploy/*.sh)

# The tests that use servers, on Redis 8 and then on Valkey.
test-servers:
	@tools/setup.sh test servers
	ETL_TEST_REDIS_SERVER="$(CACHE)/redis-8/bin/redis-server" $(SUITE)
	ETL_TEST_REDIS_SERVER="$(CACHE)/valkey/bin/valkey-server" $(SUITE)

-include bench/bench.mk
