"""A corpus whose files hold shapes: surveying and reading them, and going between shapes and masks."""
