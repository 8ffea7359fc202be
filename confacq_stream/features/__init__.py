"""From a user's cells to numbers: columns, labels, embedders and the metric."""
