"""The spiders. They fetch what they are handed and report; they never touch the ledger."""
