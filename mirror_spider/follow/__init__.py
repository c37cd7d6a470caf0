"""`follow` and `compare`: copying another mirror from its feed, and comparing with one."""
