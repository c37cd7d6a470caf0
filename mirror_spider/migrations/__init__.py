"""Opening what earlier releases stored. No other package knows an old format of the ledger or the state folder.

1. A migration writes a new file beside the old one, and then replaces the old one in a single step.
   So it can be killed at any moment.
2. A command that only reads migrates into a temporary file, and leaves the old one as it is.
3. The new ledger is made from today's schema, and then filled. So it cannot differ in shape from a fresh one.
4. Nothing is written for an old release to read.

The store and the feed are still at format 1. They only gain fields, so they need no migration.
"""
