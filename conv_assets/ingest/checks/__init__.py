"""What `conv-assets check` finds in the input."""
