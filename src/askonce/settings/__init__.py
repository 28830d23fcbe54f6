"""What an operator can set, and how it is read and checked."""
