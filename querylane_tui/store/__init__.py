"""What a project keeps in `.querylane/`: history, result files and the log."""
