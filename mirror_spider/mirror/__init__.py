"""What a mirror does with a store: publish, audit, withdraw, choose the next source."""
