"""Many runs at once: sweeps, benchmarks, and reports on them."""
