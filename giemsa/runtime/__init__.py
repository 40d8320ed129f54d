"""What any job needs from its machine: the cache, the console, the hardware, the ranks and signals."""
