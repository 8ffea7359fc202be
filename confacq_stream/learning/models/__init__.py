"""Each library's classifiers behind one protocol."""
