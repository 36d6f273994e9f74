"""One module for each client. Each has a list `JOBS`, which the catalogue takes in."""
