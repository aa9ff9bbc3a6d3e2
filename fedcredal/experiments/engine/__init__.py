"""What runs a simulation: sites, methods and repeats."""
