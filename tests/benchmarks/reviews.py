"""Networks and three-level meta-analysis, beside Stan."""
