"""A verifying mirror for Pith. The public Python interface is `mirror_spider.pith`; the rest is internal."""

__version__ = "0.1.0"
