"""What the rest needs of the machine: errors, files, threads, devices and compiled loops."""
