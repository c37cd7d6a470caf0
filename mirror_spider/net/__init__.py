"""Whom to ask, in what order, and how fast. Nothing here needs Scrapy."""
