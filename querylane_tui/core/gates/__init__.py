"""What a result must get through before it is published: messages, tests and checks."""
