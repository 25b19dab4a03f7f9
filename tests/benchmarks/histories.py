"""Event histories, beside Stan and flexsurv."""
