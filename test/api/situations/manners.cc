// weft as a guest in the process: its descriptors, limits and libraries.
