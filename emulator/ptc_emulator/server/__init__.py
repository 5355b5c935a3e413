"""Builds the application, and runs it under uvicorn."""
