"""General utilities: errors, file I/O and the component registry."""
