"""What every layer needs: errors, argument checks, hashing, files and threads."""
