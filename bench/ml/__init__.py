"""Classical machine learning: models from scikit-learn, LightGBM and XGBoost, beside ONNX Runtime."""
