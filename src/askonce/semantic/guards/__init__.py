"""Pure checks that stop a look-alike question which no evidence has met yet."""
