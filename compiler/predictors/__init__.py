"""Terms, contrasts, design matrices, pooling and instruments."""
