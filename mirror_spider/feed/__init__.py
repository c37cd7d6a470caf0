"""The feed for secondary mirrors: packs and their head, written and read."""
