"""Forecast accuracy on rows outside the fit: backtests and `holdout` scores."""
