"""Small programs that send samples. They use the public names of `confacq_stream` alone."""
