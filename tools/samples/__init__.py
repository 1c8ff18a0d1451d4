"""Writes the samples in tests/formats/samples with other people's serializers. Run it with `make samples`."""
