"""The shape of a request body, as pydantic's core schemas.

The real API validates with pydantic too, so its paths and most of its wording come for free.
Nested values that the emulator never reads are only loosely checked: a false 400 is worse than a
missing one.
"""
