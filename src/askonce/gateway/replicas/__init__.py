"""One service's replicas at run time: who is in, who is well, and what the workers share."""
