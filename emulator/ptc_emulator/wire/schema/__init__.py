"""The shape of a request body, as pydantic's core schemas.

The real API validates with pydantic too, so its paths and most of its wording come for free.
A shape is left open where the API's own responses or clients add fields: a false 400 is worse than
a missing one.
"""
