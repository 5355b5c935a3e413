"""The vocabulary of the Messages API: shapes, ids, models, errors. No state and no I/O."""
