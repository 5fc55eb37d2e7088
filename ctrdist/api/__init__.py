"""What Python users call. The `ctrdist` package re-exports it, importing each module when it is first used."""
