"""Mixed logit by simulated likelihood."""
