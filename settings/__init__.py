"""Scrapy settings: a base, and a profile for each spider."""
