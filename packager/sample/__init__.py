"""A stand-in for the HIP EP payload, and tiny models to run on it."""
