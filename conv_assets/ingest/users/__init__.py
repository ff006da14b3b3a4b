"""The table `users`: its dated rows, and the consent that it states."""
