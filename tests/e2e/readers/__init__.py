"""Other people's programs, which must be able to read what tracectl writes."""
