"""Small programs that answer requests. They use the public names of `confacq_stream` alone."""
