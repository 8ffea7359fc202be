"""What programs call: the classes that `confacq_stream` exports."""
