"""What was asked for: options, the selection of ops, and the limits."""
