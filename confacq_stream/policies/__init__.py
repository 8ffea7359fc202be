"""What to buy for: one file a policy, named as the user names it."""
