"""What every back end that writes Python shares."""
