"""What is kept on disk: the saved model, and the run's folder around it."""
