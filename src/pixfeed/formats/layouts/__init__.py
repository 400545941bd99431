"""What names and folders say: splits, classes, and which file or array is which."""
