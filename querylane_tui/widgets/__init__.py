"""The parts that the screens are made of. They show what they are given, and tell what was chosen."""
