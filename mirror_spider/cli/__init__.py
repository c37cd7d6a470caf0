"""The command line. Each command parses its arguments, calls its work in a feature's folder, and prints the result.

- `app` and `reading` declare the commands. `options` and `help` make their flags from `Config`.
- `running` runs a command that ends in a report.
- `printing` prints results as text, JSON or CSV. Their text comes from `views`, `summaries`, `row_views` and
  `record_view`.
- `logs` and `scrapy_log` write logs and progress to standard error.
"""
