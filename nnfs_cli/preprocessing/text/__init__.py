"""Text features: TF-IDF vectors, cross-fitted ridge regression and truncated SVD."""
