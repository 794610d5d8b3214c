"""From a fit to answers: prediction, scenarios, elasticities, comparison, prices and plots."""
