# The Avro and Protobuf values that tests/formats reads. They are committed, so `make test` needs none of this.

SAMPLES_VENV = $(CACHE)/samples/venv

.PHONY: samples samples-setup lint-samples

# Run this after a change to tests/formats/schemas or tools/samples.
samples: samples-setup
	PYTHONPATH=tools "$(SAMPLES_VENV)/bin/python" -B -m samples

# The stamp is written last, so it marks a finished installation.
samples-setup: lint-setup
	@cmp -s tools/samples/requirements.txt "$(SAMPLES_VENV)/stamp" || { \
		echo "setup: installing the serializers into $(SAMPLES_VENV)" >&2 && \
		python3 -m venv --clear "$(SAMPLES_VENV)" && \
		"$(SAMPLES_VENV)/bin/pip" install --quiet --disable-pip-version-check \
			--requirement tools/samples/requirements.txt && \
		cp tools/samples/requirements.txt "$(SAMPLES_VENV)/stamp"; }

# With the benchmark's linters, and by its rules.
lint-samples: samples-setup lint-bench
	"$(BENCH_VENV)/ruff" format --no-cache --config bench/pyproject.toml --check tools/samples
	"$(BENCH_VENV)/ruff" check --no-cache --config bench/pyproject.toml tools/samples
	"$(BENCH_VENV)/mypy" --config-file bench/pyproject.toml --cache-dir "$(CACHE)/samples/mypy" \
		--python-executable "$(SAMPLES_VENV)/bin/python" tools/samples
