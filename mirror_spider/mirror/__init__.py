"""The open mirror: which copy stands, writing, withdrawals, the scope and the state folder."""
