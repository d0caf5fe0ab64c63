"""Code that is the same in every generated file, which gets what it uses by name."""
