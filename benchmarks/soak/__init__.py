"""A bounded soak on loopback: faults are injected from outside, and every answer is checked."""
