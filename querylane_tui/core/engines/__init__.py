"""Where SQL runs and results live."""
