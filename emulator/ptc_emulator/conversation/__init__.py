"""A request, read once into the forms that rules, models and tools ask about."""
