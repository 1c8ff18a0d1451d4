"""Runs etl and its peers on the same Kafka, Redis and data, and reports how they compare."""
