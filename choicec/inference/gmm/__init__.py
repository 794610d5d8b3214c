"""The generalised method of moments, of which two-stage least squares is the first step."""
