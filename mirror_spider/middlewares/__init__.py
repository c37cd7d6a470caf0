"""How a request leaves the process: guards, politeness, redirects and retries."""
