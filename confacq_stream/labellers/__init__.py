"""People's answers: the rule that turns them into labels, and the tools they come from."""
