"""mirror-spider beside what a user would otherwise pick. docs/performance.md describes the method."""
