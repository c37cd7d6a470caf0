"""How much of a list is held in memory, and how far a list may lead."""

from mirror_spider.limits import KIB, MIB

#: Characters in a line, a table row, a JSON record or an XML tag. Papers with thousands of authors fit.
RECORD_CHARS = 4 * MIB
#: Lines that one quoted cell may span. Beyond that, its opening quote is taken for a stray one.
QUOTED_LINES = 1000
CHUNK_BYTES = 64 * KIB
#: The format, the separator and the id columns are chosen from this much of a list's start.
SAMPLE_ROWS = 1000
SAMPLE_CHARS = 1 * MIB
TITLE_ROWS = 30
COLUMNS = 500
JSON_DEPTH = 4
XML_DEPTH = 32
XML_NAMES = 1000
INDEX_DEPTH = 3
SITEMAPS = 50_000
#: Characters of a list's own text that a report repeats.
SHOWN_CHARS = 200
