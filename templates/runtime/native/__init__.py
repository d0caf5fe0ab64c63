"""What --native files need at run time, in C++ and in Python."""
