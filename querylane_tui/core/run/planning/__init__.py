"""What a run is to do. Nothing here reads rows or changes state."""
