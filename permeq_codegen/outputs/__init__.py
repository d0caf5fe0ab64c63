"""What users can generate. Each has validated options and writes its own text."""
