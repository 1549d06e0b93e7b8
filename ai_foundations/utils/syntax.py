"""Parses Python source safely from any thread."""

from ai_foundations.utils.interpreter import parse_python

__all__ = ["parse_python"]
