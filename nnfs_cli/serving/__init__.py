"""An HTTP server for predictions. It requires the `serve` extra."""
