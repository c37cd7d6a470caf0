"""`follow`: copying another mirror from its feed."""
