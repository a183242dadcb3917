"""The limits on what a request may hold. docs/instrumentation.md states them for users."""

MAX_ITEMS = 200_000
"""Spans or log records in one request. The Collector's default batch is 8,192."""

MAX_REPEATED_BYTES = 512 * 1024 * 1024
"""A request's resources and scopes, counted once for each span, because each is stored with its own copy."""

MAX_DECODED_ITEM_BYTES = 160 * 1024 * 1024
"""The structure of one span, log record, resource or scope: 600,000 attributes, or 3 million numbers."""

MAX_JSON_VALUES = 10_000_000
"""Objects, arrays and their members in a JSON body. 64 MiB of the shortest attributes hold 9 million."""

MAX_ATTRIBUTES = 100_000
"""Attributes on one span. The SDKs' default is 128, and indexed dialects use about three a message."""

MAX_VALUE_DEPTH = 30
"""Arrays and maps inside one attribute. Protobuf parses 100 nested messages, and a map costs three."""

MAX_JSON_DEPTH = 100
"""Arrays and objects inside JSON that a string holds. Deeper JSON is treated as text."""
