"""What the jobs on clusterings share."""
