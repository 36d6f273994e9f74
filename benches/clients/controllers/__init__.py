"""What the jobs of the Kubernetes controllers share."""
