"""How one data set becomes a fleet of simulated devices."""
