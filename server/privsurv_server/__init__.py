"""The privsurv service: it stores noisy records and answers analysts."""
