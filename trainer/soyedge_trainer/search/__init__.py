"""DDC-P's search for its number of SGEFA membranes."""
