"""Tabular source models: scikit-learn, XGBoost and LightGBM."""
