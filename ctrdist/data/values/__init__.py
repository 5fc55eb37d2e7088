"""Raw columns to ids, numbers, times, labels and lists, however they were spelt."""
