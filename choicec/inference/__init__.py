"""From a density to estimates: NUTS, Laplace, maximum likelihood, health checks and saving."""
