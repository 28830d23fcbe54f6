"""The cache inside a Python program."""
