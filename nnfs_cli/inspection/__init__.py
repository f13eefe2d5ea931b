"""Model inspection: permutation importance, partial dependence and SHAP values."""
