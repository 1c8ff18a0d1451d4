# How many cases each property test gets under Valgrind.
MEMCHECK_CASES ?= 10

.PHONY: memcheck

# The Lua bridge's unit tests under Valgrind, with a full collection at every chance.
memcheck:
	@tools/setup.sh memcheck
	PROPTEST_CASES=$(MEMCHECK_CASES) cargo test --locked --bin etl \
		--config 'target."cfg(all())".runner = "tools/memcheck.sh"'
