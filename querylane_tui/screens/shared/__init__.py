"""What every feature is built from: the shared state, the shell, actions, dialogs and forms."""
