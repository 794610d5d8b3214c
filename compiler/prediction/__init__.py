"""What the response models of every likelihood share: outcome transforms, residuals and noise."""
